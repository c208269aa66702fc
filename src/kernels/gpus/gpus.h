// The table of GPUs: what each architecture can do, what one of its multiprocessors holds, and how fast it is.
#pragma once

#include <string_view>

#include "base/precision.h"

namespace tenon {

enum Feature : uint16_t {
  kHasFp16 = 1 << 0,
  kHasInt8 = 1 << 1,
  kHasBf16 = 1 << 2,
  kHasTf32 = 1 << 3,
  kHasFp8 = 1 << 4,
  kHasAsyncCopies = 1 << 5,  ///< cp.async.
  kHasTwoFourMma = 1 << 6,   ///< Tensor cores for 2:4 weights.
  kHasDependentLaunch = 1 << 7,
  kHasTma = 1 << 8,
  kHasClusters = 1 << 9,
  kHasWgmma = 1 << 10,   ///< Only in code for that architecture alone, whose name ends in "a".
  kHasFp8Mma = 1 << 11,  ///< Without it, mma.sync widens 8-bit floats and multiplies them as 16-bit ones.
};

struct Multiprocessor {
  int warps, blocks, shared_kib;
  int fp32_products, fp16_products, int8_products;  ///< In a cycle. The last two are the tensor cores'.
};

struct Gpu {
  int capability;
  int features;
  Multiprocessor unit;

  bool has(Feature feature) const { return (features & feature) != 0; }
  /// Whether it has instructions for the precision.
  bool computes_in(Precision precision) const;
  /// What the system keeps of a multiprocessor's shared memory for each block, and the steps that the rest comes in.
  int reserved_shared_bytes() const { return capability >= 80 ? 1024 : 0; }
  int shared_step_bytes() const { return capability >= 80 ? 128 : 256; }
};

/// That of the compute capability, or else of the nearest one before it that is known.
const Gpu& gpu_of(int capability);

/// Dense multiply-adds with sums in 32 bits, on the card of that name. Zero where no tensor core takes the precision.
double products_per_cycle(const Gpu& gpu, Precision precision, std::string_view card_name);

}  // namespace tenon
