#pragma once

#include <cstdint>
#include <span>

namespace tenon {

/// For a >= 0 and b > 0.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/// These throw kInvalidArgument where the result does not fit in 64 bits.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);
/// The product of the sizes. Also throws if one is negative.
int64_t element_count(std::span<const int64_t> shape);

}  // namespace tenon
