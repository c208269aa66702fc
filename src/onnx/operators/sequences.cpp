// Sequences and optionals. All are resolved at import: the graph that results has none.
#include <algorithm>

#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

void lower_sequence_map(Lowering& n) {
  const size_t length = n.sequence(0).size();
  std::vector<Sequence> outputs(n.output_count());
  Operands inputs(n.input_count());
  for (size_t at = 0; at < length; ++at) {
    for (int i = 0; i < n.input_count(); ++i) {
      const Sequence* items = std::get_if<Sequence>(&n.operand(i));
      require(!items || items->size() == length, "its sequences differ in length");
      inputs[i] = items ? (*items)[at] : n.input(i);
    }
    const Operands results = run_body(n, "body", inputs, outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(tensor_in(results[i]));
  }
  n.ignore({"body"});
  set_outputs(n, {outputs.begin(), outputs.end()});
}

/// Input `input` as a position in `items`, no greater than `last`, which is also the default.
int64_t position_in(Lowering& n, const Sequence& items, int input, int64_t last) {
  const int64_t given = n.has_input(input) ? n.known_dim(n.input(input)).constant() : last;
  const int64_t position = given < 0 ? given + std::ssize(items) : given;
  require(position >= 0 && position <= last, "position {} is outside a sequence of {}", given, items.size());
  return position;
}

void lower_sequence_empty(Lowering& n) {
  n.ignore({"dtype"});
  n.set_output(Sequence());
}

void lower_sequence_construct(Lowering& n) { n.set_output(n.inputs()); }
void lower_sequence_length(Lowering& n) { n.set_output(integer_scalar(n, DType::kI64, std::ssize(n.sequence(0)))); }

void lower_sequence_at(Lowering& n) {
  const Sequence items = n.sequence(0);
  n.set_output(items[position_in(n, items, 1, std::ssize(items) - 1)]);
}

void lower_sequence_insert(Lowering& n) {
  Sequence items = n.sequence(0);
  items.insert(items.begin() + position_in(n, items, 2, std::ssize(items)), n.input(1));
  n.set_output(items);
}

void lower_sequence_erase(Lowering& n) {
  Sequence items = n.sequence(0);
  items.erase(items.begin() + position_in(n, items, 1, std::ssize(items) - 1));
  n.set_output(items);
}

void lower_concat_from_sequence(Lowering& n) {
  const Sequence items = n.sequence(0);
  require(!items.empty(), "its sequence is empty");
  const bool new_axis = n.flag("new_axis");
  const int axis = to_axis(n.required<int64_t>("axis"), n.rank(items[0]) + (new_axis ? 1 : 0));
  n.set_output(new_axis ? stack(n, items, axis, n.dtype(items[0]), {}) : n.concat(items, axis));
}

void lower_split_to_sequence(Lowering& n) {
  const ValueId x = n.input(0);
  const int axis = to_axis(n.integer("axis", 0), n.rank(x));
  const bool drop = !n.flag("keepdims", true) && !n.has_input(1);
  Shape sizes;
  if (n.has_input(1) && n.rank(n.input(1)) > 0) {
    sizes = n.known_dims(n.input(1));
  } else {
    const Dim whole = n.shape(x)[axis], part = n.has_input(1) ? n.known_dim(n.input(1)) : 1;
    require(part.min() > 0, "the size of a part must be positive");
    sizes.assign(n.reserve_steps(ceil_div(whole, part)), part);
    if (!sizes.empty()) sizes.back() = whole - part * (std::ssize(sizes) - 1);
  }
  Sequence parts = split(n, x, axis, sizes);
  if (drop)
    for (ValueId& part : parts) part = drop_axes(n, part, {axis});
  n.set_output(parts);
}

void lower_optional(Lowering& n) {
  n.ignore({"type"});
  n.set_output(n.has_input(0) ? n.operand(0) : Operand());
}

void lower_optional_has_element(Lowering& n) {
  if (n.has_input(0)) n.operand(0);
  n.set_output(integer_scalar(n, DType::kBool, n.has_input(0)));
}

void lower_optional_get_element(Lowering& n) {
  require(n.has_input(0), "the optional is empty");
  n.set_output(n.operand(0));
}

}  // namespace

Operators sequence_operators() {
  static constexpr Operator kRows[] = {
      {"ConcatFromSequence", 11, lower_concat_from_sequence},
      {"Optional", 15, lower_optional},
      {"OptionalGetElement", 15, lower_optional_get_element},
      {"OptionalHasElement", 15, lower_optional_has_element},
      {"SequenceAt", 11, lower_sequence_at},
      {"SequenceConstruct", 11, lower_sequence_construct},
      {"SequenceEmpty", 11, lower_sequence_empty},
      {"SequenceErase", 11, lower_sequence_erase},
      {"SequenceInsert", 11, lower_sequence_insert},
      {"SequenceLength", 11, lower_sequence_length},
      {"SequenceMap", 17, lower_sequence_map},
      {"SplitToSequence", 11, lower_split_to_sequence, "The count of parts must be fixed."},
  };
  return kRows;
}

}  // namespace tenon::onnx
