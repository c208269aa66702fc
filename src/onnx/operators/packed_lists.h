// Sequences whose length, or whose item in use, only the run knows.
#pragma once

#include "onnx/operators/common.h"

namespace tenon::onnx {

/// What a packed list's items have in common.
struct ListForm {
  DType dtype = DType::kF32;
  Shape item;                 ///< With 0 on the next axis.
  std::optional<int> uneven;  ///< The axis along which they may differ.

  friend bool operator==(const ListForm&, const ListForm&) = default;
};

bool is_list(const Operand& operand);
ListForm form_of(Lowering& n, const PackedList& list);
Dim length_of(Lowering& n, const PackedList& list);

/// A Sequence, which must not be empty, or a PackedList.
PackedList packed(Lowering& n, const Operand& list);
/// Any such list, in a form that is wide enough for it.
PackedList packed_as(Lowering& n, const Operand& list, const ListForm& form);

PackedList appended(Lowering& n, PackedList list, ValueId item);
/// `position` is a scalar, and counts from the end if negative. A run in which it is outside the list fails.
ValueId item_at(Lowering& n, const PackedList& list, ValueId position);
/// As ConcatFromSequence.
ValueId concatenated(Lowering& n, const PackedList& list, int64_t axis, bool new_axis);
/// As SplitToSequence, into parts of one position each.
PackedList unstacked(Lowering& n, ValueId x, int axis, bool keeps_axis);

}  // namespace tenon::onnx
