// If, Loop and Scan. What is settled before the run and short becomes plain nodes; the rest becomes host steps.
#include <algorithm>

#include "onnx/agreement.h"
#include "onnx/forks.h"
#include "onnx/host_steps.h"
#include "onnx/links.h"
#include "onnx/operators/carried_operands.h"

namespace tenon::onnx {
namespace {

/// An unrolled loop is one CUDA graph with the nodes around it, but each iteration adds to the time to build.
constexpr int64_t kMostUnrolled = 64;

bool is_short(const Dim& length) { return length.is_constant() && length.constant() <= kMostUnrolled; }

std::vector<ValueId> tensors_in(const Operands& operands) {
  std::vector<ValueId> values(operands.size());
  std::ranges::transform(operands, values.begin(), tensor_in);
  return values;
}

Operands as_operands(const std::vector<ValueId>& values) { return {values.begin(), values.end()}; }

/// The outputs that `first` gives, or if it fails, `second`. If both fail, the error is the first's or the last's.
Operands either(Lowering& n, const std::function<Operands()>& first, const std::function<Operands()>& second,
                bool blame_first) {
  Operands outputs;
  try {
    lower_on_trial(n, [&] { return outputs = first(), true; });
    return outputs;
  } catch (const Error& error) {
    if (!blame_first) return second();
    try {
      return second();
    } catch (const Error&) {
      throw error;
    }
  }
}

Operands branch(Lowering& n, bool taken) {
  return run_body(n, taken ? "then_branch" : "else_branch", {}, n.output_count());
}

/// Running a few maps in vain costs less than waiting for the condition. No primitive has side effects.
bool select_between_branches(Lowering& n, ValueId condition) {
  constexpr size_t kMostNodes = 16;
  for (const std::string_view name : {"then_branch", "else_branch"}) {
    const std::vector<Node>& nodes = n.subgraph(name).nodes;
    if (nodes.size() > kMostNodes ||
        std::ranges::any_of(nodes, [](const Node& node) { return !subgraphs_of(node).empty(); }))
      return false;
  }
  const size_t first = n.graph().nodes.size();
  const std::vector<ValueId> a = tensors_in(branch(n, true)), b = tensors_in(branch(n, false));
  for (const tenon::Node& node : std::span(n.graph().nodes).subspan(first))
    if (!node.as<Map>() && !node.as<Reshape>() && !node.as<Transpose>() && !node.as<Slice>()) return false;
  if (!std::ranges::equal(a, b,
                          [&](ValueId x, ValueId y) { return n.dtype(x) == n.dtype(y) && n.shape(x) == n.shape(y); }))
    return false;
  for (int i = 0; i < n.output_count(); ++i)
    n.set_output(i, n.elementwise({condition, a[i], b[i]}, [](Exprs e) { return select(e[0], e[1], e[2]); }));
  return true;
}

Operands branch_on_host(Lowering& n, const Dim& holds) {
  CarriedOperands packing(n, Operands(n.output_count()));
  const auto body = [&](bool taken) {
    std::vector<ValueId> values = packing.to_tensors(branch(n, taken));
    // Lists that stay empty are no tensors, and a node must give one.
    if (values.empty()) values.push_back(integer_scalar(n, DType::kBool, 0));
    return values;
  };
  while (true) {
    try {
      Operands outputs;
      lower_on_trial(n, [&] { return outputs = packing.to_operands(host_branch(n, holds, body)), true; });
      outputs.resize(n.output_count());
      return outputs;
    } catch (const CarriedOperands::FormChanged&) {
      continue;
    }
  }
}

void lower_if(Lowering& n) {
  n.ignore({"then_branch", "else_branch"});
  const ValueId condition = to_scalar(n, n.input(0));
  const auto fold = [&] { return branch(n, n.known_integers(condition)[0] != 0); };
  if (n.is_fixed(condition)) return set_outputs(n, fold());
  bool ranks_differ = false;
  const auto in_run = [&] {
    try {
      if (lower_on_trial(n, [&] { return select_between_branches(n, condition); })) return Operands();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a branch may be valid only where it is taken.
    }
    const Dim holds = measure(n, condition, 1);
    if (const std::optional<bool> known = known_answer(n, holds)) return branch(n, *known);
    try {
      return branch_on_host(n, holds);
    } catch (const RanksDiffer&) {
      ranks_differ = true;
      throw;
    }
  };
  try {
    set_outputs(n, either(n, in_run, fold, true));
  } catch (const Error&) {
    if (!ranks_differ || !n.importer().size_rules()) throw;
    throw Undecided(measure(n, condition, 1));
  }
}

/// Output `index` of every step, along a new axis. `sample` gives the type and shape if there were no steps.
ValueId stack_outputs(Lowering& n, const std::vector<Operands>& steps, const Operands& sample, size_t index) {
  std::vector<ValueId> parts;
  parts.reserve(steps.size());
  for (const Operands& step : steps) parts.push_back(tensor_in(step[index]));
  const ValueId first = tensor_in(sample[index]);
  return stack(n, parts, 0, n.dtype(first), n.shape(first));
}

Operands loop_body(Lowering& n, const Dim& iteration, const Operand& condition, Operands carried) {
  carried.insert(carried.begin(), {n.map({}, DType::kI64, {}, Expr::size(iteration)), condition});
  return run_body(n, "body", carried, n.output_count() + 1);
}

Operands unrolled_loop(Lowering& n, Operands carried) {
  const int64_t limit = n.has_input(0) ? n.known_dim(n.input(0)).constant() : INT64_MAX;
  Operand condition = n.has_input(1) ? n.input(1) : integer_scalar(n, DType::kBool, 1);
  std::vector<Operands> steps;
  while (std::ssize(steps) < limit && (!n.has_input(1) || n.known_dim(tensor_in(condition)).constant() != 0)) {
    steps.push_back(loop_body(n, std::ssize(steps), condition, carried));
    condition = steps.back().front();
    std::copy_n(steps.back().begin() + 1, carried.size(), carried.begin());
  }
  if (std::ssize(carried) == n.output_count()) return carried;
  const Operands sample = steps.empty() ? loop_body(n, 0, condition, carried) : steps[0];
  while (std::ssize(carried) < n.output_count())
    carried.emplace_back(stack_outputs(n, steps, sample, carried.size() + 1));
  return carried;
}

Operands loop_on_host(Lowering& n, const Operands& initial) {
  Dim limit = n.has_input(0) ? measure(n, n.input(0), kNoLimit) : kNoLimit;
  if (n.has_input(1)) limit = limit * measure(n, n.input(1), 1);
  CarriedOperands packing(n, initial);
  const auto body = [&](const Dim& iteration, const std::vector<ValueId>& carried) {
    const ValueId holds = filled(n, DType::kBool, n.has_input(1) ? n.shape(n.input(1)) : Shape(), 1);
    const Operands results = loop_body(n, iteration, holds, packing.to_operands(carried));
    return LoopStep{packing.to_tensors(std::span(results).subspan(1)),
                    n.has_input(1) ? measure(n, tensor_in(results[0]), 1) : 1};
  };
  const bool stacks = n.output_count() > std::ssize(initial);
  while (true) {
    try {
      return packing.to_operands(host_loop(n, limit, packing.to_tensors(initial), stacks, body));
    } catch (const CarriedOperands::FormChanged&) {
      continue;
    }
  }
}

void lower_loop(Lowering& n) {
  n.ignore({"body"});
  Operands initial;
  for (int i = 2; i < n.input_count(); ++i) initial.push_back(n.operand(i));
  require(n.output_count() >= std::ssize(initial), "it carries {} values, but has {} outputs", initial.size(),
          n.output_count());
  require(n.has_input(0) || n.has_input(1), "it has neither a trip count nor a condition, so it never ends");
  if (n.has_input(1)) n.input(1);
  const auto unrolled = [&] { return unrolled_loop(n, initial); };
  const auto on_host = [&] { return loop_on_host(n, initial); };
  const bool unroll = n.has_input(0) && n.is_fixed(n.input(0)) && is_short(n.known_dim(n.input(0)));
  set_outputs(n, unroll ? either(n, unrolled, on_host, false) : either(n, on_host, unrolled, true));
}

Integers scan_attribute(Lowering& n, std::string_view name, int64_t count) {
  Integers values = n.integers(name).value_or(Integers(count, 0));
  require(std::ssize(values) == count, "'{}' has {} entries, but needs {}", name, values.size(), count);
  return values;
}

/// As `host_loop`, for a fixed and positive length.
std::vector<ValueId> unrolled_scan(Lowering& n, int64_t length, std::vector<ValueId> carried, const LoopBody& body) {
  std::vector<Operands> steps;
  for (int64_t t = 0; t < length; ++t) {
    const std::vector<ValueId> outputs = body(t, carried).outputs;
    std::copy_n(outputs.begin(), carried.size(), carried.begin());
    steps.push_back(as_operands(outputs));
  }
  while (carried.size() < steps[0].size()) carried.push_back(stack_outputs(n, steps, steps[0], carried.size()));
  return carried;
}

Operands scan(Lowering& n, const std::vector<ValueId>& given, std::string_view directions_name) {
  const auto scanned = n.required<int64_t>("num_scan_inputs");
  require(scanned >= 1 && scanned <= std::ssize(given) && std::ssize(given) - scanned <= n.output_count(),
          "num_scan_inputs is {}, which does not fit its inputs and outputs", scanned);
  const int64_t carried = std::ssize(given) - scanned, stacked = n.output_count() - carried;
  const Integers axes = scan_attribute(n, "scan_input_axes", scanned),
                 backwards = scan_attribute(n, directions_name, scanned);
  const auto axis_of = [&](int64_t i) { return to_axis(axes[i], n.rank(given[carried + i])); };
  const Dim length = n.shape(given[carried])[axis_of(0)];

  const auto body = [&](const Dim& t, std::vector<ValueId> inputs) {
    for (int64_t i = 0; i < scanned; ++i) {
      const ValueId x = given[carried + i];
      require(take_as_equal(n, n.shape(x)[axis_of(i)], length), "the inputs that it scans differ in length");
      inputs.push_back(take_at(n, x, axis_of(i), backwards[i] ? length - 1 - t : t));
    }
    return LoopStep{tensors_in(run_body(n, "body", as_operands(inputs), n.output_count()))};
  };
  const std::vector<ValueId> initial(given.begin(), given.begin() + carried);
  std::vector<ValueId> outputs = is_short(length) && length != 0 ? unrolled_scan(n, length.constant(), initial, body)
                                                                 : host_loop(n, length, initial, stacked > 0, body);
  const Integers output_axes = scan_attribute(n, "scan_output_axes", stacked);
  const Integers prepended = scan_attribute(n, "scan_output_directions", stacked);
  for (int64_t i = 0; i < stacked; ++i) {
    ValueId& y = outputs[carried + i];
    std::vector<int> perm = axis_range(1, n.rank(y));
    perm.insert(perm.begin() + to_axis(output_axes[i], n.rank(y)), 0);
    y = n.transpose(prepended[i] ? reversed_along(n, y, 0) : y, perm);
  }
  return as_operands(outputs);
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
  for (int i = 0; i < n.output_count(); ++i) n.set_output(i, stack_outputs(n, samples, samples[0], i));
}

}  // namespace

Operators flow_operators() {
  static constexpr Operator kRows[] = {
      {"If", 1, lower_if, "Unless the condition is known before the run, the branches must give tensors of one type."},
      {"Loop", 1, lower_loop,
       "Unless it is unrolled, the items of a sequence that it carries may differ along one axis only."},
      {"Scan", 8, lower_scan},
  };
  return kRows;
}

}  // namespace tenon::onnx
