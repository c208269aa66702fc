// The steps of a map's tape, each over a chunk of `count` elements. No result overlaps an operand.
#pragma once

#include <span>

#include "base/tensor.h"
#include "ir/scalar_ops.h"

namespace tenon::cpu {

/// `b` is ignored by an operation with one operand.
void apply_chunk(ScalarOp op, DType operand_type, const std::byte* a, const std::byte* b, std::byte* to, int64_t count);
void select_chunk(DType type, const std::byte* condition, const std::byte* if_true, const std::byte* if_false,
                  std::byte* to, int64_t count);
/// The positions along `axis` of the row-major elements from `first` on.
void index_chunk(std::span<const int64_t> shape, int axis, int64_t first, std::byte* to, int64_t count);
/// Elements of `source`, in its stored type, at clamped positions: one chunk of int64 per axis.
void fetch_chunk(const Tensor& source, std::span<const std::byte* const> position, std::byte* to, int64_t count);

}  // namespace tenon::cpu
