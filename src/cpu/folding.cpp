#include "cpu/folding.h"

#include <algorithm>

namespace tenon::cpu {
namespace {

bool has_symbolic_padding(const Window& window) {
  return std::ranges::any_of(
      window, [](const WindowAxis& axis) { return !axis.pad_before.is_constant() || !axis.pad_after.is_constant(); });
}

double typical_count(std::span<const Dim> sizes) {
  double count = 1;
  for (const Dim& size : sizes) count *= static_cast<double>(size.typical());
  return count;
}

double estimated_seconds(const Graph& graph, const Node& node) {
  // Terms in a second, of a float32 matrix product and of a plain loop.
  constexpr double kProductRate = 2e10, kLoopRate = 1e9;
  // With fewer filters than this, unfolding a convolution's input takes longer than multiplying it.
  constexpr int64_t kFewFilters = 16;
  const Value& y = graph[node.output()];
  if (const Pool* pool = node.as<Pool>()) {
    double reads = typical_count(y.shape);
    for (const WindowAxis& axis : pool->window) reads *= static_cast<double>(axis.size);
    return reads / kLoopRate;
  }
  // Each candidate may be compared with every box that is kept.
  if (node.as<Suppress>())
    return typical_count(y.shape) * typical_count({&graph[node.inputs[2]].shape[1], 1}) / kLoopRate;
  if (node.as<Attention>()) {
    const Shape &queries = graph[node.inputs[0]].shape, &keys = graph[node.inputs[1]].shape;
    return (typical_count(queries) + typical_count(y.shape)) * typical_count({&keys[2], 1}) / kProductRate;
  }
  if (node.as<Recur>())
    return typical_count(graph[node.inputs[Recur::kSums]].shape) * typical_count({&y.shape[3], 1}) / kProductRate;
  const Conv* conv = node.as<Conv>();
  const bool is_quick =
      computed_type(y.dtype) == DType::kF32 && (conv == nullptr || y.shape[1].typical() / conv->groups >= kFewFilters);
  return multiplications_of(graph, node) / (is_quick ? kProductRate : kLoopRate);
}

}  // namespace

bool mentions_symbols(const Graph& graph, const Node& node) {
  if (!is_constant(graph[node.output()].shape)) return true;
  if (const Slice* slice = node.as<Slice>()) return !is_constant(slice->starts);
  if (const Pool* pool = node.as<Pool>()) return has_symbolic_padding(pool->window);
  if (const Conv* conv = node.as<Conv>()) return has_symbolic_padding(conv->window);
  const Map* map = node.as<Map>();
  return map != nullptr && std::ranges::any_of(to_tape(map->expr), [](const TapeStep& step) {
           return step.expr->kind == Expr::Kind::kSize;
         });
}

double multiplications_of(const Graph& graph, const Node& node) {
  if (!node.as<Conv>() && !node.as<MatMul>()) return 0;
  const std::span<const Dim> x = graph[node.inputs[0]].shape, weights = graph[node.inputs[1]].shape;
  return typical_count(graph[node.output()].shape) * typical_count(node.as<Conv>() ? weights.subspan(1) : x.last(1));
}

bool FoldingBudget::spend_on(const Graph& graph, const Node& node) {
  const double seconds = estimated_seconds(graph, node);
  if (seconds > seconds_left_) return false;
  seconds_left_ -= seconds;
  return true;
}

}  // namespace tenon::cpu
