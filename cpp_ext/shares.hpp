// Work shared among threads, in long runs of consecutive units.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "require.hpp"

namespace edgeship {

// Calls `work(worker)` for each worker, on this thread and on others that are kept for the next
// call. A worker must not wait for another, since this thread takes on those that no other has
// begun.
void in_parallel(std::ptrdiff_t workers, const std::function<void(std::ptrdiff_t)>& work);

// How many of the threads so much work is worth, if each should have at least `each` of it.
inline std::ptrdiff_t workers_for(std::ptrdiff_t work, std::ptrdiff_t each, int threads) {
  require(threads >= 1, "at least one thread is needed");
  return std::clamp<std::ptrdiff_t>(work / each, 1, threads);
}

// Calls `work(first, end)` for each worker's even share of so many items.
inline void in_shares(std::ptrdiff_t count, std::ptrdiff_t workers, const auto& work) {
  in_parallel(workers,
              [&](std::ptrdiff_t i) { work(count * i / workers, count * (i + 1) / workers); });
}

// Each worker starts with an equal run. One that finishes takes the far half of the longest that is
// left, so a core that is slow, or late to wake, does not hold the others up.
class Shares {
 public:
  using Index = std::ptrdiff_t;

  // A run of fewer than `worth_taking` units costs more to start on than it saves.
  Shares(Index units, Index workers, Index worth_taking) : worth_taking_(worth_taking) {
    for (Index i = 0; i < workers; ++i)
      runs_.push_back({units * i / workers, units * (i + 1) / workers});
  }

  std::optional<Index> take(Index worker) {
    const std::lock_guard lock(mutex_);
    Run& own = runs_[worker];
    if (own.size() == 0) {
      Run& longest = *std::ranges::max_element(runs_, {}, &Run::size);
      const Index half = longest.size() / 2;
      if (half < worth_taking_) return std::nullopt;
      own = {longest.end - half, longest.end};
      longest.end -= half;
    }
    return own.next++;
  }

 private:
  struct Run {
    Index next, end;
    Index size() const { return end - next; }
  };

  std::mutex mutex_;
  std::vector<Run> runs_;
  Index worth_taking_;
};

}  // namespace edgeship
