// Sizes that an operator needs to agree, but that cannot be proved to: they are checked during the run. Where a check
// is not allowed, or could never pass, these change nothing, and the operator reports the mismatch itself.
#pragma once

#include "onnx/lowering.h"

namespace tenon::onnx {

/// Ends the name of a check that also lets a size be 1.
constexpr std::string_view kToBroadcast = " to broadcast";

/// Whether sizes that differ in form may be left to the run. Where the inputs' ranges could be cut to those that work,
/// that is tried first, since it costs a run nothing.
bool may_check(Lowering& n, const Dim& a, const Dim& b);

/// Makes a run fail unless `zero` is 0. `need` follows "node X needs".
void check_in_run(Lowering& n, const Dim& zero, std::string_view need);
/// Whether such a check comes before this node.
bool is_checked(Lowering& n, const Dim& zero);
/// 1 where the size is 1, else 0.
Dim is_one(const Dim& size);

/// Whether they are equal, or are now checked to be.
bool take_as_equal(Lowering& n, const Dim& a, const Dim& b);
/// Of two sizes that are to be equal, the one that says more.
Dim tighter(const Dim& a, const Dim& b);
/// `size`, checked if it may be negative.
Dim non_negative(Lowering& n, const Dim& size);

/// `x` under sizes that equal its own, or on an axis where it has one element, repeat that.
ValueId restated(Lowering& n, ValueId x, const Shape& shape);
/// `x` with this shape, whose sizes are taken as equal to its own.
ValueId conformed(Lowering& n, ValueId x, const Shape& shape);
ValueId conformed(Lowering& n, ValueId x, int axis, const Dim& size);

/// As `broadcast_shapes`. A dynamic size may be 1 in one run and full in the next.
Shape broadcast_in_run(Lowering& n, const Shape& a, const Shape& b);
/// `x` with each size either 1 or that of `shape`, which is what it was broadcast to, aligned at the last axis.
ValueId stretched(Lowering& n, ValueId x, const Shape& shape);

}  // namespace tenon::onnx
