// Blocks that start while the kernel before still holds some multiprocessors land together on the others.
#pragma once

#include <algorithm>

#include "kernels/gpus/target.h"

namespace tenon {

/// The shared memory that a block which needs `bytes` asks for, so that at most `each` land on one multiprocessor.
inline int spreading_bytes(int bytes, int64_t each, const Target& target) {
  constexpr int kUnderTheReserve = 512;
  const int too_much = static_cast<int>(target.multiprocessor_shared_bytes / (each + 1)) - kUnderTheReserve;
  return target.has_dependent_launch ? std::max(bytes, std::min(too_much, target.shared_bytes)) : bytes;
}

}  // namespace tenon
