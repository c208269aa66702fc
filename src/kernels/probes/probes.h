// Small kernels with which the tuner checks candidates on the GPU. Their source does not depend on the count, so they
// are compiled once per element type; their launches are right for the typical value of their dimensions.
#pragma once

#include "kernels/task/candidate.h"

namespace tenon {

/// Scattered halves from -1 to 1 (for integers, 0 to 4): sums of their products are exact in any order.
Launch fill_with_noise(int buffer, DType dtype, int64_t count, const Target& target);
/// A value that shows where a kernel did not write.
Launch fill_with_marker(int buffer, DType dtype, int64_t count, const Target& target);
Launch fill_with_zeros(int buffer, DType dtype, int64_t count, const Target& target);
/// Sets the int32 at the start of `verdict` to 1 if the buffers differ by more than a rounding plus `floor`.
Launch compare_buffers(int actual, int expected, DType dtype, int64_t count, int verdict, double floor);

}  // namespace tenon
