#include "compiler/check/trial_inputs.h"

#include <algorithm>
#include <set>

#include "base/arithmetic.h"
#include "base/dim_steps.h"
#include "base/sparse_status.h"
#include "compiler/check/probe.h"

namespace tenon {
namespace {

/// By value: the fewest entries of any constant table that it picks from, alone or through maps of it alone.
std::vector<std::optional<int64_t>> find_table_sizes(const Graph& graph) {
  std::vector<std::optional<int64_t>> sizes(graph.values.size());
  const auto limit = [&](ValueId id, int64_t size) { sizes[id] = std::min(sizes[id].value_or(size), size); };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const auto limit_sole_input = [&](const Expr& position, int64_t size) {
      std::set<ValueId> read;
      for (const TapeStep& step : to_tape(position)) {
        const bool reads = step.expr->kind == Expr::Kind::kInput || step.expr->kind == Expr::Kind::kFetch;
        if (reads && !graph[node->inputs[step.expr->index]].constant) read.insert(node->inputs[step.expr->index]);
      }
      if (read.size() == 1) limit(*read.begin(), size);
    };
    const auto* map = node->as<Map>();
    if (only_moves(*node) && sizes[node->output()])
      for (const ValueId id : node->inputs) limit(id, *sizes[node->output()]);
    if (map == nullptr) continue;
    if (sizes[node->output()]) limit_sole_input(map->expr, *sizes[node->output()]);
    for (const TapeStep& step : to_tape(map->expr)) {
      if (step.expr->kind != Expr::Kind::kFetch) continue;
      const std::optional<Tensor>& table = graph[node->inputs[step.expr->index]].constant;
      for (int axis = 0; table && axis < table->rank(); ++axis)
        limit_sole_input(step.expr->operands[axis], table->shape()[axis]);
    }
  }
  return sizes;
}

TensorMap with_wider_integers(const Graph& graph, TensorMap inputs) {
  const std::vector<std::optional<int64_t>> table_sizes = find_table_sizes(graph);
  for (const auto& [name, id] : graph.inputs) {
    const DType dtype = graph[id].dtype;
    if (!is_integer(dtype) || (!table_sizes[id] && size_of(dtype) > 1)) continue;
    const int bits = std::min(8 * size_of(dtype) - (is_unsigned(dtype) ? 0 : 1), 62);
    const int64_t count = std::clamp<int64_t>(table_sizes[id].value_or(INT64_MAX), 1, int64_t{1} << bits);
    const int64_t low = table_sizes[id] || is_unsigned(dtype) ? 0 : -count;
    inputs[name] =
        random_tensor(dtype, inputs[name].shape(), id, static_cast<double>(low), static_cast<double>(count - 1));
  }
  return inputs;
}

void refuse_made_up_sites(const Signature& signature) {
  const std::string coordinates(kCoordinatesInput);
  if (std::ranges::count(signature.outputs, kSparseStatusOutput, &Port::name) > 0 &&
      std::ranges::count(signature.inputs, coordinates, &Port::name) > 0) {
    fail(ErrorCode::kInvalidArgument,
         "a sparse network's work follows its sites, so they cannot be made up. Give real ones with --input {}=FILE, "
         "and their features likewise.",
         coordinates);
  }
}

}  // namespace

TensorMap random_inputs(const Signature& signature, const std::map<std::string, std::vector<int64_t>>& shapes) {
  if (!shapes.contains(std::string(kCoordinatesInput))) refuse_made_up_sites(signature);
  std::vector<int64_t> symbol_values(signature.symbols.size());
  std::ranges::transform(signature.symbols, symbol_values.begin(), &Symbol::typical);
  for (const auto& [name, shape] : shapes) {
    const auto port = std::ranges::find(signature.inputs, name, &Port::name);
    if (port == signature.inputs.end()) {
      fail(ErrorCode::kInvalidArgument, "there is no input {}. The inputs are {}.", quote(name),
           join(signature.inputs, ", ", [](const Port& input) { return quote(input.name); }));
    }
    for (size_t axis = 0; axis < std::min(shape.size(), port->shape.size()); ++axis) {
      if (const std::optional<SteppedSize> size = as_stepped(port->shape[axis]))
        symbol_values[size->symbol] = size->symbol_value(shape[axis]);
    }
  }
  std::vector<std::vector<int64_t>> chosen(signature.inputs.size());
  std::ranges::transform(signature.inputs, chosen.begin(), [&](const Port& port) {
    return shapes.contains(port.name) ? shapes.at(port.name) : evaluate(port.shape, symbol_values);
  });
  bind_symbols(signature, chosen);
  TensorMap inputs;
  for (size_t index = 0; index < chosen.size(); ++index) {
    const Port& port = signature.inputs[index];
    inputs[port.name] = random_tensor(port.dtype, chosen[index], index, is_float(port.dtype) ? -1 : 0, 1);
  }
  return inputs;
}

TensorMap trial_inputs(const Graph& graph, const TensorMap& given) {
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const auto& [name, tensor] : given) shapes[name] = tensor.shape();
  TensorMap inputs = with_wider_integers(graph, random_inputs(signature_of(graph), shapes));
  for (const auto& [name, tensor] : given) inputs[name] = tensor;
  return inputs;
}

TensorMap smoothed(TensorMap inputs) {
  for (auto& [name, tensor] : inputs) {
    const std::vector<int64_t> shape = tensor.shape();
    if (!is_float(tensor.dtype()) || tensor.count() < 2) continue;
    const auto longest = std::ranges::max_element(shape);
    const int64_t step = element_count(std::span(longest + 1, shape.end()));
    std::vector<double> values = to_doubles(tensor);
    const auto [low, high] = std::ranges::minmax(values);
    for (int64_t i = 0; i < tensor.count(); ++i)
      values[i] += (i / step % *longest > 0 ? values[i - step] : 0) - (low + high) / 2;
    const auto [least, most] = std::ranges::minmax(values);
    if (least == most) continue;
    for (double& value : values) value = low + (value - least) / (most - least) * (high - low);
    tensor = tensor_from_doubles(tensor.dtype(), shape, values);
  }
  return inputs;
}

TensorMap trial_inputs_at(const Graph& graph, const std::vector<int64_t>& symbol_values) {
  const Signature signature = signature_of(graph);
  refuse_made_up_sites(signature);
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const Port& port : signature.inputs) shapes[port.name] = evaluate(port.shape, symbol_values);
  return with_wider_integers(graph, random_inputs(signature, shapes));
}

}  // namespace tenon
