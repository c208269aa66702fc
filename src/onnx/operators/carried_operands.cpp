#include "onnx/operators/carried_operands.h"

#include <set>

#include "base/size_faults.h"

namespace tenon::onnx {
namespace {

bool is_empty_list(const Operand& list) {
  const Sequence* items = std::get_if<Sequence>(&list);
  return items && items->empty();
}

}  // namespace

CarriedOperands::CarriedOperands(Lowering& n, Operands initial)
    : n_(n), initial_(std::move(initial)), forms_(initial_.size()), first_symbol_(std::ssize(n.graph().symbols)) {
  for (size_t i = 0; i < initial_.size(); ++i)
    if (is_list(initial_[i]) && !is_empty_list(initial_[i])) forms_[i] = form_of(n, packed(n, initial_[i]));
}

std::vector<ValueId> CarriedOperands::to_tensors(std::span<const Operand> operands) {
  std::vector<ValueId> values;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (i < initial_.size() && std::holds_alternative<std::monostate>(initial_[i]) && is_list(operands[i])) {
      initial_[i] = Sequence();
      throw FormChanged();
    }
    if (i >= initial_.size() || !is_list(initial_[i])) {
      values.push_back(tensor_in(operands[i]));
      continue;
    }
    require(is_list(operands[i]), "it has a sequence where its other branch or turn has something else");
    if (!is_empty_list(operands[i])) widen_form(forms_[i], form_of(n_, packed(n_, operands[i])));
    const std::optional<ListForm>& form = forms_[i];
    if (!form) continue;
    const PackedList list = packed_as(n_, operands[i], *form);
    values.push_back(list.items);
    if (list.ends) values.push_back(*list.ends);
  }
  return values;
}

Operands CarriedOperands::to_operands(const std::vector<ValueId>& values) const {
  Operands operands;
  auto next = values.begin();
  for (size_t i = 0; i < initial_.size(); ++i) {
    if (const std::optional<ListForm>& form = forms_[i]) {
      PackedList list = {.items = *next++, .axis = form->uneven.value_or(0)};
      if (form->uneven) list.ends = *next++;
      operands.emplace_back(list);
    } else {
      operands.push_back(is_list(initial_[i]) ? initial_[i] : Operand(*next++));
    }
  }
  operands.insert(operands.end(), next, values.end());
  return operands;
}

/// A form widens twice at most: from none, and to uneven items.
void CarriedOperands::widen_form(std::optional<ListForm>& known, ListForm met) const {
  if (known && known->item.size() != met.item.size())
    fail(ErrorCode::kUnsupported, "it carries a sequence whose items differ in rank");
  std::set<int> uneven;
  if (known && known->uneven) uneven.insert(*known->uneven);
  if (met.uneven) uneven.insert(*met.uneven);
  for (int axis = 0; axis < std::ssize(met.item); ++axis) {
    const std::vector<int> symbols = symbols_in(met.item[axis]);
    if (known ? known->item[axis] != met.item[axis] : !symbols.empty() && symbols.back() >= first_symbol_)
      uneven.insert(axis);
  }
  if (uneven.size() > 1)
    fail(ErrorCode::kUnsupported,
         "it carries a sequence whose items may differ in size along the axes {}, and only one may. Pad them",
         join(uneven, " and "));
  for (const int axis : uneven) met.uneven = axis, met.item[axis] = 0;
  if (known && known->uneven == met.uneven) return;
  known = std::move(met);
  throw FormChanged();
}

}  // namespace tenon::onnx
