#pragma once

#include <cstdint>
#include <string>

#include "base/format.h"

namespace tenon::trace {

/// Exactly, with three decimals, whatever the traced program's locale.
inline std::string microseconds(uint64_t nanoseconds) {
  return format("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
}

}  // namespace tenon::trace
