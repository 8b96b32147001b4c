#include "shares.hpp"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <list>
#include <system_error>
#include <thread>

#ifndef _WIN32
#include <pthread.h>
#endif

namespace edgeship {
namespace {

using Index = std::ptrdiff_t;

// Calls come in runs, and waking a thread takes as long as many of them do. So a thread looks out
// for this long before it sleeps.
constexpr std::chrono::microseconds kLookout{300};

bool comes_soon(const auto& has_come) {
  const auto latest = std::chrono::steady_clock::now() + kLookout;
  while (!has_come()) {
    if (std::chrono::steady_clock::now() > latest) return false;
    std::this_thread::yield();
  }
  return true;
}

using Lock = std::unique_lock<std::mutex>;

void take(Lock& lock) {
  if (!comes_soon([&] { return lock.try_lock(); })) lock.lock();
}

// Starting a thread takes as long as copying a megabyte, so they wait here between calls.
class Pool {
 public:
  // It is never destroyed, as its threads outlive `main`. A forked child has none of them.
  static Pool& shared() {
    static Pool* pool = [] {
#ifndef _WIN32
      pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
#endif
      return new Pool;
    }();
    return *pool;
  }

  void run(Index workers, const std::function<void(Index)>& work) {
    Job job{work, workers, workers};
    Lock lock(mutex_, std::defer_lock);
    take(lock);
    open_.push_back(&job), has_work_ = true;
    wanted_ += workers - 1;
    grow();
    const Index to_wake = workers - 1 - looking_out_;
    lock.unlock();
    for (Index i = 0; i < to_wake; ++i) posted_.notify_one();
    take(lock);
    while (job.next < job.workers) take_part(job, lock);
    const auto is_finished = [&] { return job.unfinished == 0; };
    lock.unlock();
    comes_soon(is_finished);
    take(lock);
    job.finished.wait(lock, is_finished);
    wanted_ -= workers - 1;
    if (job.fault) std::rethrow_exception(job.fault);
  }

 private:
  struct Job {
    const std::function<void(Index)>& work;
    Index workers;
    std::atomic<Index> unfinished;
    Index next = 0;
    std::exception_ptr fault{};
    std::condition_variable finished{};
  };

  void grow() {
    try {
      for (; threads_ < wanted_; ++threads_) std::thread(&Pool::serve, this).detach();
    } catch (const std::system_error&) {  // the work is then shared among fewer
    }
  }

  void serve() {
    Lock lock(mutex_);
    while (true) {
      while (has_work_) take_part(*open_.front(), lock);
      ++looking_out_;
      lock.unlock();
      const bool has_seen_work = comes_soon([&] { return has_work_.load(); });
      take(lock);
      --looking_out_;
      if (!has_seen_work && !has_work_) posted_.wait(lock);
    }
  }

  void take_part(Job& job, Lock& lock) {
    const Index worker = job.next++;
    if (job.next == job.workers) open_.remove(&job), has_work_ = !open_.empty();
    lock.unlock();
    std::exception_ptr fault;
    try {
      job.work(worker);
    } catch (...) {
      fault = std::current_exception();
    }
    take(lock);
    if (fault) job.fault = fault;
    if (--job.unfinished == 0) job.finished.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  std::list<Job*> open_;  // those with a worker that has not begun
  std::atomic<bool> has_work_ = false;
  Index threads_ = 0, wanted_ = 0, looking_out_ = 0;
};

}  // namespace

void in_parallel(Index workers, const std::function<void(Index)>& work) {
  if (workers == 1) work(0);
  else Pool::shared().run(workers, work);
}

}  // namespace edgeship
