#include "prune/measure.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "quantize/network.h"
#include "quantize/observe.h"

namespace tenon::pruning {
namespace {

/// The parts of the outputs are named by their number, from 0.
struct Measured {
  Runner run;
  size_t parts = 0;
};

Measured open_measured(const edit::Model& model, const std::vector<std::string>& changed, const ImportOptions& options,
                       const BuildEnvironment& environment) {
  // Unoptimised, both models have the same parts in the same order.
  Network network = import_network(model, changed, options, Optimize::kNo);
  std::vector<ValueId> sources;
  for (const auto& [name, id] : network.tensors) sources.push_back(id);
  const std::vector<ValueId> parts = measured_values(network, sources);
  network.graph.outputs.clear();
  for (const ValueId id : parts) network.graph.outputs.push_back({std::to_string(network.graph.outputs.size()), id});
  if (network.results.size() == 1) network.graph.outputs.push_back({"result", network.results[0]});
  return {open_runner(std::move(network.graph), environment), parts.size()};
}

struct Deviation {
  double count = 0, sum = 0, squares = 0, squared_changes = 0;

  void add(const std::vector<double>& was, const std::vector<double>& is) {
    for (size_t i = 0; i < was.size(); ++i) {
      if (!std::isfinite(was[i])) continue;
      count += 1, sum += was[i], squares += was[i] * was[i];
      squared_changes += (is[i] - was[i]) * (is[i] - was[i]);
    }
  }
  double relative() const {
    if (squared_changes == 0) return 0;
    const double spread = squares - sum * sum / count;
    const double error = std::sqrt(squared_changes / (spread > 0 ? spread : squares));
    return std::isnan(error) ? INFINITY : error;
  }
};

}  // namespace

std::optional<int64_t> operations_of(const edit::Node& node, const edit::Types& types) {
  if (!node.is("Conv") && !node.is("ConvTranspose") && !node.is("Gemm") && !node.is("MatMul")) return 0;
  const edit::TensorType *x = types.find(node.input(0)), *w = types.find(node.input(1)), *y = types.find(node.output());
  if (!x || !w || !y) return std::nullopt;
  const Dim filter = product(std::span(w->shape).subspan(1));
  const Dim count = node.is("ConvTranspose") ? product(x->shape) * filter
                    : node.is("Conv")
                        ? product(y->shape) * filter
                        : product(y->shape) * x->shape[node.integer("transA", 0) != 0 ? 0 : x->rank() - 1];
  return count.is_constant() ? std::optional(checked_multiply(2, count.constant())) : std::nullopt;
}

ModelCost cost_of(const edit::Body& graph, const edit::Types& types) {
  ModelCost cost{.operations = 0};
  for (const auto& [name, constant] : graph.initializers)
    if (is_float(constant.tensor.dtype())) cost.parameters += constant.tensor.count();
  for (const edit::Node& node : graph.nodes) {
    const std::optional<int64_t> more = operations_of(node, types);
    cost.operations = cost.operations && more ? std::optional(checked_add(*cost.operations, *more)) : std::nullopt;
  }
  return cost;
}

OutputError output_error(const edit::Model& original, const edit::Model& pruned,
                         const std::vector<std::string>& changed, const Samples& samples,
                         const BuildEnvironment& environment) {
  const Measured before = open_measured(original, changed, samples.import, environment);
  const Measured after = open_measured(pruned, changed, samples.import, environment);
  TENON_ASSERT(before.parts == after.parts);
  std::vector<Deviation> parts(before.parts);
  double rows = 0, same_rows = 0;
  for_each_sample(samples.items, "measuring the error", environment, [&](const Sample& sample) {
    const TensorMap inputs = sample.read(), was = before.run(inputs), is = after.run(inputs);
    for (size_t part = 0; part < parts.size(); ++part) {
      const Tensor &old_part = was.at(std::to_string(part)), &new_part = is.at(std::to_string(part));
      if (old_part.shape() == new_part.shape()) parts[part].add(to_doubles(old_part), to_doubles(new_part));
    }
    const auto result = was.find("result");
    if (result == was.end() || !is_float(result->second.dtype()) || result->second.rank() != 2) return;
    const std::vector<double> old_scores = to_doubles(result->second), new_scores = to_doubles(is.at("result"));
    const size_t classes = result->second.shape()[1];
    for (size_t first = 0; classes > 1 && first < std::min(old_scores.size(), new_scores.size()); first += classes) {
      const auto top = [&](const std::vector<double>& scores) {
        return std::max_element(&scores[first], &scores[first] + classes) - scores.data();
      };
      rows += 1;
      same_rows += top(old_scores) == top(new_scores) ? 1 : 0;
    }
  });
  OutputError result;
  for (const Deviation& part : parts) result.error = std::max(result.error, part.relative());
  if (rows > 0) result.same_top_class = same_rows / rows;
  return result;
}

}  // namespace tenon::pruning
