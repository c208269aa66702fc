// Integers of fewer than 8 bits. No primitive has such a type, so they stay packed in bytes, and maps pick them out.
#pragma once

#include "ir/builder.h"

namespace tenon::onnx {

/// A tensor of quantised numbers, and how it is stored.
struct Codes {
  enum class Packing : uint8_t {
    kNone,  ///< An element of `dtype` for each.
    kFlat,  ///< In row-major order in a vector of bytes, low bits first.
    kRows,  ///< The same along the last axis only, so that each row starts a byte.
  };

  ValueId stored = 0;
  DType dtype = DType::kU8;  ///< That holds one: int8 or uint8, if it is narrower than those.
  int bits = 8;
  Shape shape;
  Packing packing = Packing::kNone;

  /// The one at `position`, as `dtype`, for a map that has `stored` as its input number `input`.
  Expr at(int input, std::vector<Expr> position) const;
  /// As an ordinary tensor of `dtype`.
  ValueId unpacked(Builder& builder) const;
};

/// The `dtype` and `bits` of ONNX's int4, uint4, int2 or uint2. Nothing for another element type.
std::optional<Codes> narrow_type(int64_t element_type);

}  // namespace tenon::onnx
