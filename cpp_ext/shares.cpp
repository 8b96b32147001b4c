#include "shares.hpp"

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
    std::unique_lock lock(mutex_);
    open_.push_back(&job);
    wanted_ += workers - 1;
    grow();
    lock.unlock();
    for (Index i = 1; i < workers; ++i) posted_.notify_one();
    lock.lock();
    while (job.next < job.workers) take_part(job, lock);
    job.finished.wait(lock, [&] { return job.unfinished == 0; });
    wanted_ -= workers - 1;
    if (job.fault) std::rethrow_exception(job.fault);
  }

 private:
  struct Job {
    const std::function<void(Index)>& work;
    Index workers, unfinished, next = 0;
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
    std::unique_lock lock(mutex_);
    while (true) {
      posted_.wait(lock, [&] { return !open_.empty(); });
      take_part(*open_.front(), lock);
    }
  }

  void take_part(Job& job, std::unique_lock<std::mutex>& lock) {
    const Index worker = job.next++;
    if (job.next == job.workers) open_.remove(&job);
    lock.unlock();
    std::exception_ptr fault;
    try {
      job.work(worker);
    } catch (...) {
      fault = std::current_exception();
    }
    lock.lock();
    if (fault) job.fault = fault;
    if (--job.unfinished == 0) job.finished.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  std::list<Job*> open_;  // those with a worker that has not begun
  Index threads_ = 0, wanted_ = 0;
};

}  // namespace

void in_parallel(Index workers, const std::function<void(Index)>& work) {
  if (workers == 1) work(0);
  else Pool::shared().run(workers, work);
}

}  // namespace edgeship
