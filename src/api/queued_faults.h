#pragma once

#include <atomic>
#include <exception>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "tenon/runtime.h"

namespace tenon {

/// The faults of runs that were queued on callers' streams, held until the threads that queued them have heard. They
/// outlive the context that met them, which another stream may take over or a rebuild may free.
class QueuedFaults {
 public:
  /// Takes the context's fault, if it has one, for each of `threads`. Gives whether it had.
  bool collect(Context& context, const std::set<std::thread::id>& threads);
  /// Throws, once, for a run of this thread's.
  void throw_own();
  /// Also throws, once, for another thread's, whose outputs this one may have been handed. That thread still hears.
  void throw_any();

 private:
  std::mutex mutex_;
  std::map<std::thread::id, std::exception_ptr> by_thread_;
  std::exception_ptr unheard_;
  std::atomic<bool> has_any_ = false;
};

}  // namespace tenon
