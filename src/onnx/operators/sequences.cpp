// Sequences and optionals. All are resolved at import or packed into tensors: the graph that results has none.
#include <algorithm>

#include "onnx/agreement.h"
#include "onnx/data_sizes.h"
#include "onnx/host_steps.h"
#include "onnx/importer.h"
#include "onnx/intervals.h"
#include "onnx/operators/packed_lists.h"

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
      inputs[i] = is_list(n.operand(i)) ? n.sequence(i)[at] : n.input(i);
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

void lower_sequence_length(Lowering& n) {
  const PackedList* list = std::get_if<PackedList>(&n.operand(0));
  n.set_output(n.map({}, DType::kI64, {}, Expr::size(list ? length_of(n, *list) : std::ssize(n.sequence(0)))));
}

void lower_sequence_at(Lowering& n) {
  const std::optional<Shape> position = known_sizes(n, n.input(1));
  if (std::holds_alternative<PackedList>(n.operand(0)) || !position || !is_constant(*position))
    return n.set_output(item_at(n, packed(n, n.operand(0)), to_scalar(n, index_input(n, 1))));
  const Sequence items = n.sequence(0);
  n.set_output(items[position_in(n, items, 1, std::ssize(items) - 1)]);
}

void lower_sequence_insert(Lowering& n) {
  if (const PackedList* list = std::get_if<PackedList>(&n.operand(0))) {
    if (n.has_input(2) && n.known_dim(n.input(2)) != length_of(n, *list))
      fail(ErrorCode::kUnsupported,
           "a sequence whose length only the run knows can grow only at its end. Leave the position out");
    return n.set_output(appended(n, *list, n.input(1)));
  }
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
  if (const PackedList* list = std::get_if<PackedList>(&n.operand(0)))
    return n.set_output(concatenated(n, *list, n.required<int64_t>("axis"), n.flag("new_axis")));
  const Sequence items = n.sequence(0);
  require(!items.empty(), "its sequence is empty");
  const bool new_axis = n.flag("new_axis");
  const int axis = to_axis(n.required<int64_t>("axis"), n.rank(items[0]) + (new_axis ? 1 : 0));
  n.set_output(new_axis ? stack(n, items, axis, n.dtype(items[0]), {}) : n.concat(items, axis));
}

/// `x` in parts whose sizes are in a list of dynamic length.
PackedList split_by_list(Lowering& n, ValueId x, int axis, ValueId sizes) {
  const Dim whole = n.shape(x)[axis];
  // PyTorch splits by a list of ones, and then takes each part for a size.
  if (const Interval each = interval_of(n.graph(), n.importer().folder(), sizes);
      each.low == each.high && each.low >= 1 && each.low <= static_cast<double>(whole.max())) {
    const Dim count = product(n.shape(sizes)), part = static_cast<int64_t>(each.low);
    if (take_as_equal(n, whole, count * part)) {
      Shape shape = n.shape(x);
      shape[axis] = part;
      shape.insert(shape.begin() + axis, count);
      return unstacked(n, n.reshape(conformed(n, x, axis, count * part), shape), axis, false);
    }
  }
  const ValueId wide = n.cast(flattened(n, sizes), DType::kI64);
  // A negative size counts as too large a one.
  const ValueId counted =
      n.elementwise({wide}, [&](Exprs e) { return select(e[0] < e[0].like(0), Expr::size(whole + 1), e[0]); });
  const Dim total = measure(n, n.reduce(counted, Reduction::kSum, {0}), whole.max() + 1);
  check_in_run(n, total - whole, tenon::format("parts that add up to {}", whole.to_string()));
  return {x, n.scan(wide, {}), axis};
}

void lower_split_to_sequence(Lowering& n) {
  const ValueId x = n.input(0);
  const int axis = to_axis(n.integer("axis", 0), n.rank(x));
  const bool drop = !n.flag("keepdims", true) && !n.has_input(1);
  Shape sizes;
  if (n.has_input(1) && n.rank(n.input(1)) > 0) {
    if (!is_constant(n.shape(n.input(1)))) return n.set_output(split_by_list(n, x, axis, n.input(1)));
    sizes = sizes_in(n, n.input(1), n.shape(x)[axis].max());
  } else {
    const Dim whole = n.shape(x)[axis], part = n.has_input(1) ? n.known_dim(n.input(1)) : 1;
    require(part.min() > 0, "the size of a part must be positive");
    const Dim count = ceil_div(whole, part);
    if (!count.is_constant() && part == 1) return n.set_output(unstacked(n, x, axis, !drop));
    if (!count.is_constant()) {
      const Expr end = min((Expr::index(0) + Expr::integer(1)) * Expr::size(part), Expr::size(whole));
      return n.set_output(PackedList{x, n.map({}, DType::kI64, {count}, end), axis});
    }
    sizes.assign(n.reserve_steps(count), part);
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
      {"SequenceErase", 11, lower_sequence_erase, "The sequence's length must be fixed."},
      {"SequenceInsert", 11, lower_sequence_insert, "Only at the end, unless the sequence's length is fixed."},
      {"SequenceLength", 11, lower_sequence_length},
      {"SequenceMap", 17, lower_sequence_map, "The sequence's length must be fixed."},
      {"SplitToSequence", 11, lower_split_to_sequence},
  };
  return kRows;
}

}  // namespace tenon::onnx
