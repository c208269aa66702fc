#include "compiler/check/work.h"

#include <algorithm>
#include <cmath>

#include "base/dim_steps.h"
#include "compiler/check/trial_inputs.h"
#include "compiler/check/trial_sites.h"
#include "ir/host_steps.h"
#include "ir/plugin_kernel.h"
#include "onnx/draws.h"
#include "passes/first_rows.h"

namespace tenon {
namespace {

/// What reading or writing an element costs.
constexpr double kWorkPerElement = 20;

using Values = std::vector<int64_t>;

double work_at(const Graph& graph, const Values& values);

double work_at(const Graph& graph, const Node& node, const Values& values) {
  const auto size = [&](const Dim& dim) { return static_cast<double>(dim.evaluate(values)); };
  const auto elements = [&](ValueId id) {
    double count = 1;
    for (const Dim& dim : graph[id].shape) count *= size(dim);
    return count;
  };
  const auto shape = [&](int input) -> const Shape& { return graph[node.inputs[input]].shape; };
  if (const auto* loop = node.as<Loop>()) return std::max(size(loop->limit), 0.0) * work_at(*loop->body, values);
  if (const auto* branch = node.as<If>())
    return std::max(work_at(*branch->if_true, values), work_at(*branch->if_false, values));
  if (node.as<Reshape>() || onnx::is_fresh_seed(node)) return 0;
  if (const auto* custom = node.as<Custom>(); custom != nullptr && !custom->kernel->composition) return INFINITY;

  const double results = elements(node.output());
  double moved = results, sums = 0;
  for (const ValueId id : node.inputs) moved += elements(id);
  if (node.as<Conv>()) sums = results * size(product(std::span(shape(1)).subspan(1)));
  if (node.as<MatMul>()) sums = results * size(shape(0).back());
  if (node.as<Attention>()) sums = (results + elements(node.inputs[0])) * size(shape(1)[2]);
  if (node.as<Recur>()) sums = elements(node.inputs[Recur::kSums]) * size(shape(Recur::kWeights)[2]);
  if (const auto* sparse = node.as<SparseConv>())
    sums = static_cast<double>(sparse->typical_count) * elements(node.inputs[1]);
  return 2 * sums + kWorkPerElement * moved;
}

double work_at(const Graph& graph, const Values& values) {
  // Even an empty body costs each turn of its loop something.
  constexpr double kWorkPerNode = 1e5;
  double work = kWorkPerNode;
  for (const Node& node : graph.nodes) work += kWorkPerNode + work_at(graph, node, values);
  return work;
}

Values typical_values(const Graph& graph) {
  Values values(graph.symbols.size());
  std::ranges::transform(graph.symbols, values.begin(), &Symbol::typical);
  return values;
}

Values values_for(const Graph& graph, const TensorMap& inputs) {
  Values values = typical_values(graph);
  for (const auto& [name, id] : graph.inputs)
    for (int axis = 0; axis < graph[id].rank(); ++axis)
      if (const std::optional<SteppedSize> size = as_stepped(graph[id].shape[axis]))
        values[size->symbol] = size->symbol_value(inputs.at(name).shape()[axis]);
  return values;
}

/// Halves the symbols of the inputs' first `axes` axes until the work is no more than `most`, or they are least.
void shrink_symbols(const Graph& graph, int axes, double most, Values& values) {
  std::vector<bool> shrinks(values.size());
  for (const NamedValue& input : graph.inputs)
    for (int axis = 0; axis < std::min(axes, graph[input.value].rank()); ++axis)
      if (const std::optional<SteppedSize> size = as_stepped(graph[input.value].shape[axis]))
        shrinks[size->symbol] = true;
  for (Values before; values != before;) {
    const double work = work_at(graph, values);
    if (work <= most || std::isinf(work)) return;
    before = values;
    for (size_t i = 0; i < values.size(); ++i)
      if (shrinks[i]) values[i] = std::max(graph.symbols[i].min, (values[i] + 1) / 2);
  }
}

Probe with_rows(const Graph& graph, TensorMap inputs, double wanted_work) {
  const int64_t batch = fixed_batch(graph);
  const double whole = work_of(graph, inputs);
  if (whole <= wanted_work || std::isinf(whole)) return {std::move(inputs), batch, whole};
  const int64_t rows = std::max<int64_t>(1, static_cast<int64_t>(wanted_work / whole * static_cast<double>(batch)));
  const double part = work_of(first_rows(graph, rows), inputs);
  // Rows that cost as much as all would only be less to judge by.
  return part < whole / 1.25 ? Probe{std::move(inputs), rows, part} : Probe{std::move(inputs), batch, whole};
}

}  // namespace

double work_of(const Graph& graph, const TensorMap& inputs) { return work_at(graph, values_for(graph, inputs)); }

Probe probe_within(const Graph& graph, const TensorMap& inputs, double wanted_work) {
  Values values = values_for(graph, inputs);
  // Only a symbol that is no other axis can be a batch.
  const Values given = values;
  shrink_symbols(graph, 1, wanted_work, values);
  for (const NamedValue& input : graph.inputs)
    for (int axis = 1; axis < graph[input.value].rank(); ++axis)
      if (const std::optional<SteppedSize> size = as_stepped(graph[input.value].shape[axis]))
        values[size->symbol] = given[size->symbol];
  TensorMap fewer;
  for (const auto& [name, id] : graph.inputs)
    fewer[name] = first_rows(inputs.at(name), evaluate(graph[id].shape, values));
  return with_rows(graph, std::move(fewer), wanted_work);
}

Probe seeded_probe(const Graph& graph, double wanted_work) {
  if (std::optional<TensorMap> sites = trial_sites(graph)) return with_rows(graph, std::move(*sites), INFINITY);
  Values values = typical_values(graph);
  shrink_symbols(graph, 1, wanted_work, values);
  if (fixed_batch(graph) == 1) shrink_symbols(graph, kMaxRank, kMostWork, values);
  return with_rows(graph, trial_inputs_at(graph, values), wanted_work);
}

}  // namespace tenon
