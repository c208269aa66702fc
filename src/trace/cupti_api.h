// CUPTI, opened at run time, and the little that tracing asks of the driver.
#pragma once

#include <cupti_activity.h>
#include <cupti_callbacks.h>

#include <string_view>

#include "trace/event.h"

namespace tenon::trace {

// CUPTI 12.0 has them all.
#define TENON_CUPTI_FUNCTIONS(X)       \
  X(cuptiActivityDisable)              \
  X(cuptiActivityEnable)               \
  X(cuptiActivityFlushAll)             \
  X(cuptiActivityGetNextRecord)        \
  X(cuptiActivityGetNumDroppedRecords) \
  X(cuptiActivityRegisterCallbacks)    \
  X(cuptiEnableCallback)               \
  X(cuptiGetCallbackName)              \
  X(cuptiGetContextId)                 \
  X(cuptiGetDeviceId)                  \
  X(cuptiGetResultString)              \
  X(cuptiGetTimestamp)                 \
  X(cuptiSubscribe)

struct Cupti {
  void* library = nullptr;
  // NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name to declare.
#define TENON_DECLARE(name) decltype(&::name) name = nullptr;
  TENON_CUPTI_FUNCTIONS(TENON_DECLARE)
#undef TENON_DECLARE

  /// Throws, with the cure where there is one, unless `result` is success.
  void check(CUptiResult result, std::string_view function) const;
};

/// The one that TENON_CUPTI names, else the one that the program has loaded, else one that suits the driver. Throws if
/// there is none.
const Cupti& cupti();

/// Asks the driver that the program has loaded.
TracedGpu describe_gpu(uint32_t device);

}  // namespace tenon::trace

/// Calls a function of CUPTI and throws if it fails.
#define TENON_CUPTI(function, ...) cupti().check(cupti().function(__VA_ARGS__), #function)
