// op(constants...) -> constant
#include <algorithm>
#include <set>

#include "cpu/cpu.h"
#include "cpu/folding.h"
#include "ir/quantization.h"
#include "passes/editing.h"
#include "passes/passes.h"

namespace tenon {
namespace {

/// A result with more elements than its inputs is cheaper to compute than to store, unless it is small...
constexpr int64_t kMostGrownElements = int64_t{1} << 16;
/// ...or is weights, which fast kernels must pack beforehand.
constexpr int64_t kMostGrownWeights = int64_t{1} << 28;

/// By value: whether it depends on no input and no symbol.
std::vector<bool> find_fixed(const Graph& graph, const NodeTest& is_kept) {
  std::vector<bool> fixed(graph.values.size());
  for (size_t id = 0; id < fixed.size(); ++id) fixed[id] = graph.values[id].constant.has_value();
  for (const Node& node : graph.nodes)
    fixed[node.output()] = std::all_of(node.inputs.begin(), node.inputs.end(), [&](ValueId id) { return fixed[id]; }) &&
                           !cpu::mentions_symbols(graph, node) && !node.as<Custom>() && !(is_kept && is_kept(node));
  return fixed;
}

/// By value: whether it is fixed, and is the weights of one of these products or goes into them.
template <class... Products>
std::vector<bool> find_weights(const Graph& graph, const std::vector<bool>& fixed) {
  std::vector<bool> weights(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool is_product = (... || (node->as<Products>() != nullptr));
    for (size_t i = 0; i < node->inputs.size(); ++i)
      if (fixed[node->inputs[i]] && (weights[node->output()] || (is_product && i > 0))) weights[node->inputs[i]] = true;
  }
  return weights;
}

}  // namespace

void fold_constants(Graph& graph) { fold_constants_except(graph, {}); }

void fold_constants_except(Graph& graph, const NodeTest& is_kept) {
  const std::vector<bool> fixed = find_fixed(graph, is_kept), weights = find_weights<Conv, MatMul>(graph, fixed);
  const std::vector<bool> filters = find_weights<Conv>(graph, fixed);
  const Uses uses(graph);
  std::vector<size_t> folded_readers(graph.values.size());
  std::vector<bool> folded(graph.nodes.size());
  cpu::FoldingBudget budget;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    const std::set<ValueId> sources(node.inputs.begin(), node.inputs.end());
    const auto is_known = [&](ValueId id) { return graph[id].constant.has_value(); };
    if (!fixed[node.output()] || !std::all_of(sources.begin(), sources.end(), is_known)) continue;
    // Packed weights stay packed in the engine, unless a convolution's kernels need them as constants.
    if (node.as<Map>() && !filters[node.output()] && expands_packed_weights(node.as<Map>()->expr)) continue;
    int64_t elements_in = 0;
    for (const ValueId id : sources) elements_in += graph[id].constant->count();
    const int64_t limit = std::max(elements_in, weights[node.output()] ? kMostGrownWeights : kMostGrownElements);
    if (product(graph[node.output()].shape).constant() > limit || !budget.spend_on(graph, node)) continue;

    std::vector<Tensor> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId id : node.inputs) inputs.push_back(*graph[id].constant);
    graph[node.output()].constant = cpu::run_node(graph, node, inputs, {}).front();
    folded[i] = true;
    // Weights that are cast, then transposed, then scaled are held once, not four times.
    for (const ValueId id : sources)
      if (++folded_readers[id] == uses.consumers[id].size() && !uses.is_output[id]) graph[id].constant.reset();
  }
  erase_nodes(graph, folded);
}

}  // namespace tenon
