#include "onnx/operators/packed_lists.h"

#include <algorithm>

#include "onnx/host_steps.h"

namespace tenon::onnx {
namespace {

ValueId with_first_axis_at(Lowering& n, ValueId x, int axis) {
  std::vector<int> perm = axis_range(1, n.rank(x));
  perm.insert(perm.begin() + axis, 0);
  return n.transpose(x, perm);
}

/// A list of even items, side by side along `axis`.
PackedList side_by_side(Lowering& n, const PackedList& list, int axis) {
  Shape shape = sub_shape(n.shape(list.items), 1);
  const Dim count = length_of(n, list), each = shape[axis];
  shape[axis] = count * each;
  const ValueId ends = n.map({}, DType::kI64, {count}, (Expr::index(0) + Expr::integer(1)) * Expr::size(each));
  return {n.reshape(with_first_axis_at(n, list.items, axis), shape), ends, axis};
}

PackedList empty_list(Lowering& n, const ListForm& form) {
  if (!form.uneven) return {filled(n, form.dtype, joined({0}, form.item), 0)};
  return {filled(n, form.dtype, form.item, 0), filled(n, DType::kI64, {0}, 0), *form.uneven};
}

}  // namespace

bool is_list(const Operand& operand) {
  return std::holds_alternative<Sequence>(operand) || std::holds_alternative<PackedList>(operand);
}

ListForm form_of(Lowering& n, const PackedList& list) {
  if (!list.ends) return {n.dtype(list.items), sub_shape(n.shape(list.items), 1)};
  ListForm form = {n.dtype(list.items), n.shape(list.items), list.axis};
  form.item[list.axis] = 0;
  return form;
}

Dim length_of(Lowering& n, const PackedList& list) { return n.shape(list.ends.value_or(list.items))[0]; }

PackedList packed(Lowering& n, const Operand& list) {
  if (const PackedList* already = std::get_if<PackedList>(&list)) return *already;
  const Sequence* items = std::get_if<Sequence>(&list);
  require(items && !items->empty(), "it needs a sequence that is not empty");
  const ListForm form = {n.dtype(items->front()), n.shape(items->front())};
  if (std::ranges::all_of(*items, [&](ValueId item) { return n.shape(item) == form.item; }))
    return {stack(n, *items, 0, form.dtype, form.item)};
  return packed_as(n, list, form);
}

PackedList packed_as(Lowering& n, const Operand& list, const ListForm& form) {
  if (const PackedList* already = std::get_if<PackedList>(&list))
    return form.uneven && !already->ends ? side_by_side(n, *already, *form.uneven) : *already;
  PackedList result = empty_list(n, form);
  for (const ValueId item : std::get<Sequence>(list)) result = appended(n, result, item);
  return result;
}

PackedList appended(Lowering& n, PackedList list, ValueId item) {
  const Shape shape = n.shape(item), usual = form_of(n, list).item;
  if (shape.size() != usual.size())
    fail(ErrorCode::kUnsupported, "a sequence that the run builds or indexes needs items of one rank, not {} and {}",
         usual.size(), shape.size());
  if (!list.ends) {
    if (shape == usual) return {n.concat({list.items, insert_axis(n, item, 0)}, 0)};
    list = side_by_side(n, list, static_cast<int>(std::ranges::mismatch(shape, usual).in1 - shape.begin()));
  }
  const ValueId items = n.concat({list.items, item}, list.axis);
  const ValueId end = n.map({}, DType::kI64, {1}, Expr::size(n.shape(items)[list.axis]));
  return {items, n.concat({list.ends.value(), end}, 0), list.axis};
}

ValueId item_at(Lowering& n, const PackedList& list, ValueId position) {
  const DType dtype = n.dtype(list.items);
  const Expr place = checked_index(Expr::fetch(1, n.dtype(position), {}), length_of(n, list));
  Shape shape = form_of(n, list).item;
  std::vector<Expr> at = indices(0, static_cast<int>(shape.size()));
  if (!list.ends) {
    at.insert(at.begin(), place);
    return n.map({list.items, position}, dtype, shape, Expr::fetch(0, dtype, at));
  }
  const auto end_of = [](const Expr& item) { return Expr::fetch(0, DType::kI64, {item}); };
  const Expr first = select(place.like(0) < place, end_of(place - place.like(1)), place.like(0));
  const ValueId start = n.map({*list.ends, position}, DType::kI64, {}, first);
  const ValueId length = n.map({*list.ends, position}, DType::kI64, {}, end_of(place) - first);
  shape[list.axis] = measure(n, length, n.shape(list.items)[list.axis].max());
  at[list.axis] = at[list.axis] + Expr::fetch(1, DType::kI64, {});
  return n.map({list.items, start}, dtype, shape, Expr::fetch(0, dtype, at));
}

ValueId concatenated(Lowering& n, const PackedList& list, int64_t axis, bool new_axis) {
  const int along = to_axis(axis, static_cast<int>(form_of(n, list).item.size()) + (new_axis ? 1 : 0));
  if (!list.ends) return new_axis ? with_first_axis_at(n, list.items, along) : side_by_side(n, list, along).items;
  if (new_axis || along != list.axis)
    fail(ErrorCode::kUnsupported,
         "its items may differ in size along axis {}, so they can be joined only along that one. Pad them to one shape",
         list.axis);
  return list.items;
}

PackedList unstacked(Lowering& n, ValueId x, int axis, bool keeps_axis) {
  std::vector<int> perm = axis_range(0, n.rank(x));
  std::rotate(perm.begin(), perm.begin() + axis, perm.begin() + axis + 1);
  const ValueId items = n.transpose(x, perm);
  return {keeps_axis ? insert_axis(n, items, axis + 1) : items};
}

}  // namespace tenon::onnx
