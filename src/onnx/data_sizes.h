// Turns the numbers in a tensor into sizes, whether they follow from shapes, from floats or from data.
#pragma once

#include "onnx/lowering.h"

namespace tenon::onnx {

/// How many sizes a list holds, which must be fixed.
int64_t count_of_sizes(Lowering& n, ValueId list);

/// All the elements as `Lowering::known_dims` gives them, if it can.
std::optional<Shape> known_sizes(Lowering& n, ValueId list);
/// Element `index` as an integer, if it can be had without waiting for the run.
std::optional<Dim> known_size(Lowering& n, ValueId list, int64_t index);
/// Element `index` alone, as a scalar of the list's type that needs no more than that element does.
ValueId element_alone(Lowering& n, ValueId list, int64_t index);
/// Whether anything in the graph keeps the element from being negative.
bool may_be_negative(Lowering& n, ValueId list, int64_t index);

/// Element `index`, which a run needs to be at least 0. Unless it is known, the host waits for it. Its bound is the
/// least of `most` and what the graph shows; with neither, it is the options'.
Dim size_at(Lowering& n, ValueId list, int64_t index = 0, std::optional<int64_t> most = std::nullopt);
/// Each element likewise.
Shape sizes_in(Lowering& n, ValueId list, std::optional<int64_t> most = std::nullopt);
/// As `size_at`, for a number that may also be negative, down to `least`.
Dim signed_size_at(Lowering& n, ValueId list, int64_t index, int64_t least);

}  // namespace tenon::onnx
