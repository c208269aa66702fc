#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <vector>

#include "base/environment.h"
#include "base/os.h"
#include "base/thread.h"

namespace tenon {
namespace {

struct Job {
  int64_t count;
  const std::function<void(int64_t)>& body;
  std::atomic<int64_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr error;
  int helpers = 0;  // Guarded by the pool's mutex.

  void work() {
    try {
      for (int64_t i = next++; i < count; i = next++) body(i);
    } catch (...) {
      next = count;
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

class Pool {
 public:
  Pool() {
    std::vector<std::thread> threads;
    threads.reserve(thread_count());
    try {
      for (int i = 1; i < thread_count(); ++i)
        threads.push_back(start_thread([this] { serve(); }, "Set TENON_THREADS lower"));
    } catch (...) {
      // Those that did start wait on members that are about to be destroyed.
      {
        const std::scoped_lock lock(mutex_);
        is_abandoned_ = true;
      }
      job_opened_.notify_all();
      for (std::thread& thread : threads) thread.join();
      throw;
    }
    for (std::thread& thread : threads) thread.detach();
  }

  /// False in a forked child, which has none of the threads.
  bool is_alive() const { return process_ == os::process_id(); }

  void run(Job& job) {
    std::unique_lock lock(mutex_);
    open_jobs_.push_back(&job);
    lock.unlock();
    job_opened_.notify_all();
    job.work();
    lock.lock();
    std::erase(open_jobs_, &job);
    helper_left_.wait(lock, [&] { return job.helpers == 0; });
  }

 private:
  void serve() {
    std::unique_lock lock(mutex_);
    for (;;) {
      job_opened_.wait(lock, [&] { return is_abandoned_ || !open_jobs_.empty(); });
      if (is_abandoned_) return;
      Job* job = open_jobs_.back();
      ++job->helpers;
      lock.unlock();
      job->work();
      lock.lock();
      std::erase(open_jobs_, job);
      if (--job->helpers == 0) helper_left_.notify_all();
    }
  }

  const int64_t process_ = os::process_id();
  std::mutex mutex_;
  std::condition_variable job_opened_, helper_left_;
  std::vector<Job*> open_jobs_;
  bool is_abandoned_ = false;
};

/// Never destroyed: its threads sleep until the process ends.
Pool& pool() {
  static Pool* const shared = new Pool;
  return *shared;
}

}  // namespace

int thread_count() {
  static const int count = [] {
    constexpr long kMost = 256;
    long wanted = std::strtol(variable("TENON_THREADS").c_str(), nullptr, 10);
    if (wanted <= 0) wanted = os::usable_cores();
    return static_cast<int>(std::clamp(wanted, 1L, kMost));
  }();
  return count;
}

void parallel_for(int64_t count, const std::function<void(int64_t)>& body) {
  Job job{count, body};
  if (count > 1 && thread_count() > 1 && pool().is_alive()) {
    pool().run(job);
  } else {
    job.work();
  }
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace tenon
