// Sizes to try a model at, where a host must be told about it before any call has brought real ones.
#pragma once

#include "onnx/import.h"
#include "onnx/model.h"

namespace tenon {

/// For the open sizes past the batch: a length, an image's side that most strides divide, and two for the rest.
constexpr std::array<int64_t, 4> kGuessedSizes = {64, 224, 8, 1};

/// Shapes with `batch` for each open first axis, and `size` for the other open ones. Every input must have a rank.
std::map<std::string, std::vector<DimRange>> guessed_shapes(std::span<const onnx::Declaration> inputs,
                                                            const DimRange& batch, int64_t size);

/// Whether any has an open rank, or an open size from `first_axis` on.
bool leaves_sizes_open(std::span<const onnx::Declaration> inputs, size_t first_axis = 0);

}  // namespace tenon
