#pragma once

#include "passes/rewriter.h"

namespace tenon {

/// A tensor on the way from a product of queries and keys to their softmax: scale * product + mask.
struct Scores {
  double scale = 1;
  std::optional<ValueId> mask;  ///< Broadcasts to the tensor's shape.
  bool is_final = false;        ///< The mask stands for a fill in a way that holds only if nothing more is added.
};

/// Whether scores of this shape may take over a gigabyte, which no gain in speed is worth.
bool are_too_many_scores(const Shape& shape);

/// What the map makes of its input `x`, which holds `scores`; nothing if that is not of the same form.
std::optional<Scores> scores_after(Rewriter& r, const Node& map, ValueId x, const Scores& scores);

/// A map of `expr` that broadcasts to `shape` and is no larger than it must be; or one of `inputs`, if that will do.
ValueId smallest_map(Rewriter& r, const Expr& expr, const std::vector<ValueId>& inputs, const Shape& shape);

}  // namespace tenon
