// Branches, loops, sequences and optionals. All are resolved at import: the graph that results has none.
#include <algorithm>

#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

using Operands = std::vector<Operand>;

ValueId tensor_in(const Operand& operand) {
  const ValueId* value = std::get_if<ValueId>(&operand);
  if (!value)
    fail(ErrorCode::kUnsupported, "its subgraph gives a sequence or an empty optional where a tensor is needed");
  return *value;
}

ValueId scalar(Lowering& n, DType dtype, int64_t value) {
  return n.constant(tensor_from_integers(dtype, {}, {&value, 1}));
}

Operands run_body(Lowering& n, std::string_view name, const Operands& inputs, size_t output_count) {
  Operands outputs = n.inline_graph(n.subgraph(name), inputs);
  require(outputs.size() == output_count, "its {} gives {} outputs, but should give {}", name, outputs.size(),
          output_count);
  return outputs;
}

void set_outputs(Lowering& n, const Operands& outputs) {
  for (int i = 0; i < std::ssize(outputs); ++i) n.set_output(i, outputs[i]);
}

void lower_if(Lowering& n) {
  n.ignore({"then_branch", "else_branch"});
  const ValueId condition = to_scalar(n, n.input(0));
  const auto branch = [&](bool taken) {
    return run_body(n, taken ? "then_branch" : "else_branch", {}, n.output_count());
  };
  if (n.is_known(condition)) return set_outputs(n, branch(n.known_integers(condition)[0] != 0));
  // No primitive has side effects, so both branches can run and the condition choose between their results.
  const Operands if_true = branch(true), if_false = branch(false);
  for (int i = 0; i < n.output_count(); ++i) {
    const ValueId a = tensor_in(if_true[i]), b = tensor_in(if_false[i]);
    if (n.shape(a) != n.shape(b))
      fail(ErrorCode::kUnsupported,
           "its condition is not known before the run, and its branches give the shapes {} and {}. Give --shape fixed "
           "sizes, or export the model with one branch",
           to_string(n.shape(a)), to_string(n.shape(b)));
    n.set_output(i, n.elementwise({condition, a, b}, [](Exprs e) { return select(e[0], e[1], e[2]); }));
  }
}

/// Output `index` of every step, along a new axis. `sample` gives the type and shape if there were no steps.
ValueId stack_outputs(Lowering& n, const std::vector<Operands>& steps, const Operands& sample, size_t index,
                      int64_t axis) {
  std::vector<ValueId> parts;
  parts.reserve(steps.size());
  for (const Operands& step : steps) parts.push_back(tensor_in(step[index]));
  const ValueId first = tensor_in(sample[index]);
  return stack(n, parts, to_axis(axis, n.rank(first) + 1), n.dtype(first), n.shape(first));
}

void lower_loop(Lowering& n) {
  const int carried = std::max(n.input_count() - 2, 0);
  require(n.output_count() >= carried, "it carries {} values, but has {} outputs", carried, n.output_count());
  require(n.has_input(0) || n.has_input(1), "it has neither a trip count nor a condition, so it never ends");
  const int64_t limit = n.has_input(0) ? n.known_dim(n.input(0)).constant() : INT64_MAX;
  Operands inputs = {Operand(), n.has_input(1) ? n.input(1) : scalar(n, DType::kBool, 1)};
  for (int i = 0; i < carried; ++i) inputs.push_back(n.operand(i + 2));
  const auto step = [&](int64_t iteration) {
    inputs[0] = scalar(n, DType::kI64, iteration);
    return run_body(n, "body", inputs, n.output_count() + 1);
  };
  std::vector<Operands> steps;
  while (std::ssize(steps) < limit && (!n.has_input(1) || n.known_dim(tensor_in(inputs[1])).constant() != 0)) {
    steps.push_back(step(std::ssize(steps)));
    std::copy_n(steps.back().begin(), carried + 1, inputs.begin() + 1);
  }
  n.ignore({"body"});
  set_outputs(n, {inputs.begin() + 2, inputs.end()});
  if (n.output_count() == carried) return;
  const Operands sample = steps.empty() ? step(0) : steps[0];
  for (int i = carried; i < n.output_count(); ++i) n.set_output(i, stack_outputs(n, steps, sample, i + 1, 0));
}

Integers scan_attribute(Lowering& n, std::string_view name, int64_t count) {
  Integers values = n.integers(name).value_or(Integers(count, 0));
  require(std::ssize(values) == count, "'{}' has {} entries, but needs {}", name, values.size(), count);
  return values;
}

Operands scan(Lowering& n, const std::vector<ValueId>& given, std::string_view directions_name) {
  const auto scanned = n.required<int64_t>("num_scan_inputs");
  require(scanned >= 1 && scanned <= std::ssize(given) && std::ssize(given) - scanned <= n.output_count(),
          "num_scan_inputs is {}, which does not fit its inputs and outputs", scanned);
  const int64_t carried = std::ssize(given) - scanned, stacked = n.output_count() - carried;
  const Integers axes = scan_attribute(n, "scan_input_axes", scanned),
                 backwards = scan_attribute(n, directions_name, scanned);
  const auto axis_of = [&](int64_t i) { return to_axis(axes[i], n.rank(given[carried + i])); };
  const int64_t length = n.reserve_steps(n.shape(given[carried])[axis_of(0)]);
  if (length == 0) fail(ErrorCode::kUnsupported, "it scans an empty axis");

  Operands inputs(given.begin(), given.end());
  std::vector<Operands> steps;
  for (int64_t t = 0; t < length; ++t) {
    for (int64_t i = 0; i < scanned; ++i) {
      const ValueId x = given[carried + i];
      require(n.shape(x)[axis_of(i)] == length, "the inputs that it scans differ in length");
      inputs[carried + i] = drop_axes(n, n.slice(x, axis_of(i), backwards[i] ? length - 1 - t : t, 1), {axis_of(i)});
    }
    steps.push_back(run_body(n, "body", inputs, n.output_count()));
    std::copy_n(steps.back().begin(), carried, inputs.begin());
  }
  Operands outputs(inputs.begin(), inputs.begin() + carried);
  const Integers output_axes = scan_attribute(n, "scan_output_axes", stacked);
  const Integers prepended = scan_attribute(n, "scan_output_directions", stacked);
  const std::vector<Operands> reversed(steps.rbegin(), steps.rend());
  for (int64_t i = 0; i < stacked; ++i)
    outputs.emplace_back(stack_outputs(n, prepended[i] ? reversed : steps, steps[0], carried + i, output_axes[i]));
  return outputs;
}

void lower_scan(Lowering& n) {
  if (n.opset() >= 9) return set_outputs(n, scan(n, n.inputs(), "scan_input_directions"));
  // At opset 8, every input and output has a batch as its first axis.
  if (n.has_input(0)) fail(ErrorCode::kUnsupported, "sequence_lens is not supported. Export at opset 9 or later");
  const int64_t batch = n.reserve_steps(shape_of_rank(n, n.input(1), 1)[0]);
  if (batch == 0) fail(ErrorCode::kUnsupported, "its batch is empty");
  std::vector<Operands> samples;
  for (int64_t sample = 0; sample < batch; ++sample) {
    std::vector<ValueId> inputs = n.inputs(1);
    for (ValueId& input : inputs) input = drop_axes(n, n.slice(input, 0, sample, 1), {0});
    samples.push_back(scan(n, inputs, "directions"));
  }
  for (int i = 0; i < n.output_count(); ++i) n.set_output(i, stack_outputs(n, samples, samples[0], i, 0));
}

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
void lower_sequence_length(Lowering& n) { n.set_output(scalar(n, DType::kI64, std::ssize(n.sequence(0)))); }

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
  n.set_output(scalar(n, DType::kBool, n.has_input(0)));
}

void lower_optional_get_element(Lowering& n) {
  require(n.has_input(0), "the optional is empty");
  n.set_output(n.operand(0));
}

}  // namespace

Operators control_operators() {
  static constexpr Operator kRows[] = {
      {"ConcatFromSequence", 11, lower_concat_from_sequence},
      {"If", 1, lower_if,
       "If the condition is not known before the run, both branches run and must give equal shapes."},
      {"Loop", 1, lower_loop, "Unrolled, so the trip count and the conditions must be known before the run."},
      {"Optional", 15, lower_optional},
      {"OptionalGetElement", 15, lower_optional_get_element},
      {"OptionalHasElement", 15, lower_optional_has_element},
      {"Scan", 8, lower_scan, "Unrolled, so the scanned length must be fixed."},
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
