#pragma once

#include "base/dtype.h"
#include "tenon/tensor.h"

namespace tenon {

/// The elements in another type; the tensor itself if it has that type already. Floats round to the nearest, floats
/// become integers by truncation (saturating at 64 bits, NaN as 0), and integers wrap.
Tensor convert(const Tensor& tensor, DType dtype);
/// The same for `count` elements in buffers that do not overlap.
void convert(DType from_type, const std::byte* from, DType to_type, std::byte* to, int64_t count);

Tensor tensor_from_doubles(DType dtype, std::vector<int64_t> shape, std::span<const double> values);
Tensor tensor_from_integers(DType dtype, std::vector<int64_t> shape, std::span<const int64_t> values);
std::vector<double> to_doubles(const Tensor& tensor);
std::vector<int64_t> to_integers(const Tensor& tensor);

/// Seeded elements: floats uniform in [low, high), integers uniform in [low, high], bools even.
Tensor random_tensor(DType dtype, std::vector<int64_t> shape, uint64_t seed, double low = -1, double high = 1);

/// |actual - expected| / |expected| in the Euclidean norm; equal infinities and NaNs on both sides count as equal.
/// Infinite if the shapes differ or only one side is not finite somewhere.
double relative_error(const Tensor& actual, const Tensor& expected);

/// Such as "float32[1, 3, 224, 224]".
std::string describe(const Tensor& tensor);

}  // namespace tenon
