#include "onnx/batch_check.h"

#include <algorithm>

#include "ir/host_steps.h"

namespace tenon::onnx {
namespace {

constexpr int kNone = -1, kTangled = -2;

bool mentions(const Dim& dim, const Dim& batch) {
  const std::vector<DimInstruction> program = dim.to_postfix();
  return std::any_of(program.begin(), program.end(), [&](const DimInstruction& instruction) {
    return instruction.op == DimInstruction::Op::kSymbol && instruction.operand == batch.symbol();
  });
}

/// The one axis that is the batch, if no other size depends on it.
int batch_axis(const Value& value, const Dim& batch) {
  int found = kNone;
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (!mentions(value.shape[axis], batch)) continue;
    if (found != kNone || value.shape[axis] != batch) return kTangled;
    found = axis;
  }
  return found;
}

/// The sample's index may be used only to fetch from that same sample.
bool map_keeps_samples_apart(const Graph& graph, const tenon::Node& node, const Dim& batch, int output_axis) {
  const auto is_sample = [&](const Expr& expr) {
    return expr->kind == Expr::Kind::kIndex && expr->index == output_axis;
  };
  const Expr& formula = node.as<Map>()->expr;
  for (const TapeStep& step : to_tape(formula)) {
    const Expr& expr = step.expr;
    if (expr->kind == Expr::Kind::kSize && mentions(expr->size, batch)) return false;
    const int fetched = expr->kind == Expr::Kind::kFetch ? batch_axis(graph[node.inputs[expr->index]], batch) : kNone;
    for (int i = 0; i < std::ssize(expr->operands); ++i)
      if (is_sample(expr->operands[i]) != (i == fetched)) return false;
  }
  return !is_sample(formula);
}

bool keeps_samples_apart(const Graph& graph, const tenon::Node& node, const Dim& batch) {
  const Value& output = graph[node.output()];
  const int axis = batch_axis(output, batch);
  if (axis == kTangled || is_host_step(node)) return false;
  const auto is_batched = [&](ValueId input) { return batch_axis(graph[input], batch) != kNone; };
  if (axis == kNone && std::any_of(node.inputs.begin(), node.inputs.end(), is_batched)) return false;
  if (node.as<Map>()) return map_keeps_samples_apart(graph, node, batch, axis);
  if (const Slice* slice = node.as<Slice>())
    return std::none_of(slice->starts.begin(), slice->starts.end(), [&](const Dim& at) { return mentions(at, batch); });
  if (axis == kNone) return true;

  const Value& input = graph[node.inputs[0]];
  const int input_axis = batch_axis(input, batch);
  if (node.as<Reshape>())
    return input_axis >= 0 &&
           product(std::span(input.shape).first(input_axis)) == product(std::span(output.shape).first(axis));
  if (const Scan* scan = node.as<Scan>()) return scan->axis != axis;
  if (const Sort* sort = node.as<Sort>()) return sort->axis != axis;
  if (const Scatter* scatter = node.as<Scatter>()) return scatter->axis != axis;
  if (const Softmax* softmax = node.as<Softmax>()) return softmax->axis != axis;
  if (const Norm* norm = node.as<Norm>()) return std::ranges::count(norm->axes, axis) == 0;
  if (node.as<Conv>() || node.as<Pool>()) return axis == 0;
  if (node.as<MatMul>()) return input_axis != input.rank() - 1;
  return node.as<Transpose>() || node.as<Concat>() || node.as<Reduce>();
}

}  // namespace

void check_samples_are_independent(const Graph& graph, const Dim& batch) {
  for (const tenon::Node& node : graph.nodes)
    if (!keeps_samples_apart(graph, node, batch))
      fail(ErrorCode::kInvalidArgument, "node {} would mix the samples of a batch", join(node.origins, ", ", quote));
}

}  // namespace tenon::onnx
