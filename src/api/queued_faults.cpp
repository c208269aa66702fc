#include "api/queued_faults.h"

#include <utility>

#include "base/format.h"
#include "runtime/faults.h"

namespace tenon {
namespace {

std::exception_ptr fault_of(Context& context) {
  const auto message = [](const Error& error) {
    return format("in an earlier call with GPU arrays, {}", error.what());
  };
  try {
    context.check();
    return nullptr;
  } catch (const Overflow& overflow) {
    return std::make_exception_ptr(Overflow(message(overflow), overflow.origins));
  } catch (const Error& error) {
    return std::make_exception_ptr(Error(error.code(), message(error)));
  }
}

}  // namespace

bool QueuedFaults::collect(Context& context, const std::set<std::thread::id>& threads) {
  const std::exception_ptr fault = fault_of(context);
  if (!fault) return false;
  const std::lock_guard lock(mutex_);
  for (const std::thread::id thread : threads) by_thread_.emplace(thread, fault);
  if (!unheard_) unheard_ = fault;
  has_any_ = !by_thread_.empty();
  return true;
}

void QueuedFaults::throw_own() {
  if (!has_any_) return;
  const std::lock_guard lock(mutex_);
  const auto own = by_thread_.extract(std::this_thread::get_id());
  if (!own) return;
  has_any_ = !by_thread_.empty();
  if (unheard_ == own.mapped()) unheard_ = nullptr;
  std::rethrow_exception(own.mapped());
}

void QueuedFaults::throw_any() {
  throw_own();
  const std::lock_guard lock(mutex_);
  if (unheard_) std::rethrow_exception(std::exchange(unheard_, nullptr));
}

}  // namespace tenon
