// f(conv(x, w, b)) -> conv(x, w * slope of f, f(b)), where the map f is affine in the product with constants per output
// channel. The same for matmul, whose channels are its columns.
#include <algorithm>
#include <cmath>

#include "cpu/cpu.h"
#include "passes/editing.h"
#include "passes/passes.h"

namespace tenon {
namespace {

using Kind = Expr::Kind;

/// Each reader gets a scaled copy, so weights shared by every step of an unrolled loop are left alone.
constexpr size_t kMostWeightReaders = 8;
/// Folding takes memory for each channel, and a product of two inputs may declare any number.
constexpr int64_t kMostChannels = int64_t{1} << 22;

/// The slope of a step that depends on the product, from its operands' slopes (none for one that does not depend on
/// it). None if the step is not affine.
std::optional<Expr> slope_of_step(const Expr::Data& step, const std::optional<Expr>& a, const std::optional<Expr>& b) {
  if (step.kind != Kind::kApply) return std::nullopt;
  const bool both = a && b;
  switch (step.op) {
    case ScalarOp::kAdd: return both ? *a + *b : a ? a : b;
    case ScalarOp::kSubtract: return both ? *a - *b : a ? *a : -*b;
    case ScalarOp::kNegate: return -*a;
    case ScalarOp::kMultiply:
      if (both) return std::nullopt;
      return a ? *a * step.operands[1] : *b * step.operands[0];
    case ScalarOp::kDivide:
      if (b) return std::nullopt;
      return *a / step.operands[1];
    default: return std::nullopt;
  }
}

/// The derivative of the map by `variable`, if it is affine in it and does not look at positions or sizes.
std::optional<Expr> slope_of(const Node& map, ValueId variable) {
  // The derivative is about as deep as the map, and has to stay within an expression's limit.
  constexpr size_t kLongestTape = 256;
  const std::vector<TapeStep> tape = to_tape(map.as<Map>()->expr);
  if (tape.size() > kLongestTape) return std::nullopt;
  std::vector<std::optional<Expr>> slopes;
  for (const auto& [expr, operands] : tape) {
    if (expr->kind == Kind::kFetch || expr->kind == Kind::kIndex || expr->kind == Kind::kSize) return std::nullopt;
    std::optional<Expr> slope;
    if (expr->kind == Kind::kInput && map.inputs[expr->index] == variable) {
      slope = expr.like(1);
    } else if (std::any_of(operands.begin(), operands.end(), [&](int step) { return slopes[step].has_value(); })) {
      slope = slope_of_step(*expr, slopes[operands.front()], slopes[operands.back()]);
      if (!slope) return std::nullopt;
    }
    slopes.push_back(std::move(slope));
  }
  return slopes.back();
}

Tensor evaluate_map(const Expr& expr, const std::vector<Tensor>& inputs, const std::vector<int64_t>& shape) {
  Graph graph;
  Node node{Map{expr}, {}, {graph.add_value(expr.type(), to_shape(shape))}};
  for (const Tensor& input : inputs) node.inputs.push_back(graph.add_constant(input));
  return cpu::run_node(graph, node, inputs, {}).front();
}

template <class Predicate>
bool all_elements(const Tensor& tensor, Predicate predicate) {
  const std::vector<double> elements = to_doubles(tensor);
  return std::all_of(elements.begin(), elements.end(), predicate);
}

/// A shape of ones, but for `count` on `axis`.
std::vector<int64_t> along_axis(int rank, int axis, int64_t count) {
  std::vector<int64_t> shape(rank, 1);
  shape[axis] = count;
  return shape;
}

/// The map's inputs with the product's bias in the product's place, if all are constants that fit `per_channel`.
std::optional<std::vector<Tensor>> inputs_at_bias(const Graph& graph, const Node& product, const Node& map,
                                                  const std::vector<int64_t>& per_channel) {
  std::vector<Tensor> inputs;
  for (const ValueId id : map.inputs) {
    std::optional<Tensor> input = graph[id].constant;
    if (id == product.output()) {
      if (!product.bias()) {
        input = Tensor(graph[id].dtype, per_channel);
      } else if (const std::optional<Tensor>& bias = graph[*product.bias()].constant) {
        input = bias->reshaped(per_channel);
      }
    }
    if (!input || (input->count() != 1 && input->shape() != per_channel)) return std::nullopt;
    inputs.push_back(*input);
  }
  return inputs;
}

bool absorb(Graph& graph, Node& product, const Node& map, bool may_copy_weights) {
  const Value result = graph[product.output()], weights = graph[product.inputs[1]];
  const bool is_conv = product.as<Conv>() != nullptr;
  const int rank = result.rank(), channel_axis = is_conv ? 1 : rank - 1;
  const Dim& channels = result.shape[channel_axis];
  if (!is_float(result.dtype) || !channels.is_constant() || graph[map.output()].shape != result.shape) return false;
  if (channels.constant() > kMostChannels || is_8_bit_number(graph[map.output()].dtype)) return false;
  if (product.is_scaled_product() && !graph[*product.scale()].constant) return false;
  const std::optional<Expr> slope = slope_of(map, product.output());
  if (!slope) return false;
  const std::vector<int64_t> per_channel = along_axis(rank, channel_axis, channels.constant());
  const std::optional<std::vector<Tensor>> inputs = inputs_at_bias(graph, product, map, per_channel);
  if (!inputs) return false;

  const Tensor scale = evaluate_map(*slope, *inputs, per_channel);
  const Tensor bias = evaluate_map(map.as<Map>()->expr, *inputs, per_channel);
  const auto is_finite = [](double element) { return std::isfinite(element); };
  if (!all_elements(scale, is_finite) || !all_elements(bias, is_finite)) return false;
  if (product.is_scaled_product()) {
    const std::vector<int64_t> flat = {channels.constant()};
    const Tensor scaled = evaluate_map(Expr::input(0, DType::kF32) * Expr::input(1, DType::kF32),
                                       {*graph[*product.scale()].constant, scale.reshaped(flat)}, flat);
    product.inputs[kBiasInput] = graph.add_constant(bias.reshaped(flat));
    product.inputs[kScaleInput] = graph.add_constant(scaled);
    return true;
  }
  if (!all_elements(scale, [](double element) { return element == 1; })) {
    if (!weights.constant || !may_copy_weights) return false;
    // The result stays float32 even for narrower weights, so that they are rounded once, when a kernel packs them.
    const Tensor factors = scale.reshaped(along_axis(rank, is_conv ? 0 : rank - 1, channels.constant()));
    const Tensor scaled = evaluate_map(Expr::input(0, weights.dtype) * Expr::input(1, scale.dtype()),
                                       {*weights.constant, factors}, weights.constant->shape());
    product.inputs[1] = graph.add_constant(scaled, weights.name);
  }
  product.inputs.resize(kBiasInput);
  if (!all_elements(bias, [](double element) { return element == 0; }))
    product.inputs.push_back(graph.add_constant(bias.reshaped({channels.constant()})));
  return true;
}

}  // namespace

void fold_affine(Graph& graph) {
  const Uses uses(graph);
  std::vector<bool> absorbed(graph.nodes.size());
  for (Node& node : graph.nodes) {
    if (node.as<Conv>() == nullptr && node.as<MatMul>() == nullptr) continue;
    const ValueId original_weights = node.inputs[1];
    const bool may_copy_weights = uses.consumers[original_weights].size() <= kMostWeightReaders;
    while (const std::optional<int> reader = uses.sole_consumer(node.output())) {
      const ValueId weights = node.inputs[1];
      if (graph.nodes[*reader].as<Map>() == nullptr || !absorb(graph, node, graph.nodes[*reader], may_copy_weights))
        break;
      absorbed[*reader] = true;
      node.outputs = graph.nodes[*reader].outputs;
      merge_origins(node.origins, graph.nodes[*reader].origins);
      if (weights != original_weights && weights != node.inputs[1]) graph[weights].constant.reset();
    }
  }
  erase_nodes(graph, absorbed);
  remove_dead_code(graph);
}

}  // namespace tenon
