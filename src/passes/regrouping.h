#pragma once

#include "ir/builder.h"

namespace tenon {

/// A reshape seen as splitting axes, then merging neighbours: [6, 4] -> [2, 12] goes through [2, 3, 4].
struct Regrouping {
  /// Nothing if the reshape is not of that kind, as [2, 3] -> [3, 2] is not, or if the shapes are empty.
  static std::optional<Regrouping> of(const Shape& from, const Shape& to);

  bool splits() const;
  bool merges() const;

  Shape fine;             ///< Has no size of 1.
  std::vector<int> from;  ///< For each axis of `fine`, the axis of the first shape that it is part of.
  std::vector<int> to;    ///< The same for the second shape.
};

/// `x` broadcasts to `from`. Gives what broadcasts to `to` as the reshaped whole would, repeating its elements only
/// where an axis of `to` is partly broadcast.
ValueId reshape_operand(Builder& builder, ValueId x, const Shape& from, const Shape& to);

std::vector<int> inverse_of(const std::vector<int>& perm);

}  // namespace tenon
