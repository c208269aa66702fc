// What one multiprocessor of each architecture holds, and how fast it multiplies.
#pragma once

#include <string_view>

#include "base/precision.h"

namespace tenon {

struct Multiprocessor {
  int capability;
  int warps, blocks, shared_kib;
  int fp32_products, fp16_products, int8_products;  ///< In a cycle. The last two are the tensor cores'.
};

/// That of the architecture, or else of the nearest one before it that is known.
const Multiprocessor& multiprocessor_of(int capability);

/// Dense multiply-adds with sums in 32 bits, on the GPU of that name. Zero where no tensor core takes the precision.
double products_per_cycle(const Multiprocessor& unit, Precision precision, std::string_view gpu_name);

}  // namespace tenon
