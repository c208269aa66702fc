#include "compiler/check/layer_checks.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "compiler/check/probe.h"
#include "compiler/fusion.h"
#include "cpu/cpu.h"
#include "ir/host_steps.h"
#include "ir/quantization.h"
#include "ir/sites.h"
#include "passes/editing.h"

namespace tenon {
namespace {

// About twenty roundings to 11 and to 8 bits. That of float32 leaves room for long sums taken in another order.
constexpr double kFloat32Tolerance = 1e-4, kFloat16Tolerance = 1e-2, kBFloat16Tolerance = 8e-2;

double tolerance_of(const Graph& graph, const Node& node) {
  const Multiply multiply = product_of(node).multiply;
  const auto stores = [&](DType dtype) {
    return std::ranges::any_of(node.outputs, [&](ValueId id) { return graph[id].dtype == dtype; });
  };
  // A value that is one quantisation step off is as wrong as one rounded to bfloat16, if few are.
  const bool quantizes = node.as<Map>() && before_nearest(node.as<Map>()->expr);
  if (multiply == Multiply::kBF16 || stores(DType::kBF16) || quantizes) return kBFloat16Tolerance;
  double tolerance = multiply != Multiply::kExact || stores(DType::kF16) ? kFloat16Tolerance : kFloat32Tolerance;
  for (const Graph* body : bodies_of(node)) tolerance = std::max(tolerance, default_tolerance(*body));
  return tolerance;
}

/// Quantisation is part of the model, so float8 stays.
DType widened(DType dtype) { return is_8_bit_number(dtype) ? dtype : computed_type(dtype); }
Tensor widened(const Tensor& tensor) { return convert(tensor, widened(tensor.dtype())); }

/// The same nodes and values, with float32 for every narrower float.
Graph widened(Graph graph) {
  for (Value& value : graph.values) {
    value.dtype = widened(value.dtype);
    if (value.constant) value.constant = widened(*value.constant);
  }
  const auto widen = [](std::shared_ptr<const Graph>& body) { body = std::make_shared<const Graph>(widened(*body)); };
  for (Node& node : graph.nodes) {
    if (auto* loop = node.as<Loop>()) widen(loop->body);
    if (auto* branch = node.as<If>()) {
      widen(branch->if_true);
      widen(branch->if_false);
    }
  }
  return graph;
}

double largest_finite(const Tensor& tensor) {
  if (tensor.dtype() != DType::kF32) return 0;
  // Magnitudes are in the order of their bits, and a loop over integers is vectorised.
  constexpr int32_t kInfinity = 0x7F800000;
  const auto* bits = reinterpret_cast<const int32_t*>(tensor.data());
  int32_t largest = 0;
  for (const int32_t* const end = bits + tensor.count(); bits != end; ++bits) {
    const int32_t magnitude = *bits & INT32_MAX;
    largest = magnitude < kInfinity && magnitude > largest ? magnitude : largest;
  }
  return std::bit_cast<float>(largest);
}

bool is_finite(const Tensor& tensor) {
  return std::ranges::all_of(to_doubles(tensor), [](double value) { return std::isfinite(value); });
}

void add_origins(const Node& node, std::vector<std::string>& origins) {
  merge_origins(origins, node.origins);
  for (const Graph* body : bodies_of(node))
    for (const Node& inner : body->nodes) add_origins(inner, origins);
}

/// A run of a graph on the CPU, a node at a time.
class Track {
 public:
  /// `graph` is the widened form of one with this signature.
  Track(const Graph& graph, const Signature& signature, const TensorMap& inputs)
      : graph_(graph), live_(graph.values.size()) {
    for (size_t id = 0; id < live_.size(); ++id) live_[id] = graph.values[id].constant;
    std::vector<std::vector<int64_t>> shapes;
    for (const Tensor& tensor : order_inputs(signature, inputs)) {
      live_[graph.inputs[shapes.size()].value] = widened(tensor);
      shapes.push_back(tensor.shape());
    }
    symbol_values_ = bind_symbols(signature, shapes);
  }

  void run(const Node& node) {
    std::vector<Tensor> operands;
    operands.reserve(node.inputs.size());
    for (const ValueId id : node.inputs) operands.push_back(live_[id].value());
    std::vector<Tensor> results = cpu::run_step(graph_, node, operands, symbol_values_);
    for (size_t i = 0; i < results.size(); ++i) live_[node.outputs[i]] = std::move(results[i]);
  }

  std::optional<Tensor>& operator[](ValueId id) { return live_[id]; }

 private:
  const Graph& graph_;
  std::vector<std::optional<Tensor>> live_;
  std::vector<int64_t> symbol_values_;
};

/// What has gone into a value since the last stored tensors.
struct Lineage {
  std::vector<int> sources;
  std::vector<std::string> origins;
  std::string_view kind;
  double tolerance = kFloat32Tolerance;
  double largest_half_operand = 0;
  std::optional<int64_t> live_rows;  ///< Of a sparse tensor, whose other rows are unspecified.

  void add(const Lineage& other) {
    for (const int source : other.sources)
      if (std::ranges::count(sources, source) == 0) sources.push_back(source);
    merge_origins(origins, other.origins);
    if (kind.empty()) kind = other.kind;
    tolerance = std::max(tolerance, other.tolerance);
    largest_half_operand = std::max(largest_half_operand, other.largest_half_operand);
  }
};

/// The stored tensor, with the reference's rows from `live_rows` on.
Tensor with_specified_rows(const Tensor& stored, const Tensor& reference, int64_t live_rows) {
  if (stored.shape() != reference.shape() || stored.count() == 0) return stored;
  const int64_t rows = stored.shape()[0], live = std::clamp<int64_t>(live_rows, 0, rows) * (stored.count() / rows);
  Tensor joined = Tensor::uninitialized(stored.dtype(), stored.shape());
  convert(reference.dtype(), reference.data(), joined.dtype(), joined.data(), joined.count());
  std::copy_n(stored.data(), live * size_of(stored.dtype()), joined.data());
  return joined;
}

/// How many rows of the node's output are specified, unless all are.
std::optional<int64_t> live_rows_of(const Node& node, const std::vector<Lineage>& lineages, Track& track) {
  if (const std::optional<ValueId> count = row_count_of(node)) return to_integers(*track[*count]).front();
  if (const auto* map = node.as<Map>())
    for (const TapeStep& step : to_tape(map->expr))
      if (step.expr->kind == Expr::Kind::kInput && lineages[node.inputs[step.expr->index]].live_rows)
        return lineages[node.inputs[step.expr->index]].live_rows;
  return std::nullopt;
}

LayerCheck judge(const Lineage& lineage, const Tensor& stored, const Tensor& from_own_inputs, const Tensor& exact) {
  const Tensor actual = widened(stored);
  const double largest = largest_finite(exact);
  LayerCheck layer = {.name = format("{} [{}]", lineage.kind, join(stored.shape(), ", ")),
                      .origins = lineage.origins,
                      .dtype = stored.dtype(),
                      .own_error = error_of(actual, from_own_inputs),
                      .error = error_of(actual, exact),
                      .largest = std::max(largest, lineage.largest_half_operand),
                      .exceeds_range = lineage.largest_half_operand > kLargestHalf ||
                                       (stored.dtype() == DType::kF16 && largest > kLargestHalf),
                      .sources = lineage.sources};
  if (layer.own_error <= lineage.tolerance) return layer;
  if (layer.exceeds_range)
    layer.fault = Fault::kOverflow;
  else
    layer.fault = std::isinf(layer.own_error) && !is_finite(actual) ? Fault::kNotFinite : Fault::kInaccurate;
  return layer;
}

}  // namespace

double error_of(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) return std::numeric_limits<double>::infinity();
  if (is_float(expected.dtype()) || is_8_bit_number(expected.dtype())) return relative_error(actual, expected);
  const int bytes = size_of(expected.dtype());
  int64_t different = 0;
  for (int64_t i = 0; i < expected.count(); ++i)
    different += std::memcmp(actual.data() + i * bytes, expected.data() + i * bytes, bytes) != 0 ? 1 : 0;
  return different == 0 ? 0 : static_cast<double>(different) / static_cast<double>(expected.count());
}

double default_tolerance(const Graph& network) {
  double tolerance = kFloat32Tolerance;
  for (const Node& node : network.nodes) tolerance = std::max(tolerance, tolerance_of(network, node));
  return tolerance;
}

ExactRun run_exactly(const Graph& network, const TensorMap& inputs) {
  const Graph wide = widened(network);
  Track track(wide, signature_of(network), inputs);
  const Uses uses(network);
  const std::vector<bool> stores = find_storing_nodes(network);
  const std::vector<int> hosts = find_epilogue_hosts(network);
  ExactRun run;
  std::vector<std::optional<double>> magnitudes(network.values.size());
  const auto note = [&](ValueId id, const Node& node) {
    if (network[id].constant) return;
    if (!magnitudes[id]) magnitudes[id] = largest_finite(*track[id]);
    if (*magnitudes[id] <= kLargestHalf / 2) return;
    for (const std::string& origin : node.origins)
      run.large_halves[origin] = std::max(run.large_halves[origin], *magnitudes[id]);
  };
  for (int i = 0; i < std::ssize(network.nodes); ++i) {
    const Node& node = network.nodes[i];
    track.run(wide.nodes[i]);
    const auto [multiply, operands] = product_of(node);
    for (const ValueId id : std::span(node.inputs).first(multiply == Multiply::kF16 ? operands : 0)) note(id, node);
    if (stores[i] && !is_host_step(node) && network[node.output()].dtype == DType::kF16) {
      note(node.output(), node);
      if (hosts[i] >= 0) note(node.output(), network.nodes[hosts[i]]);
    }
    for (const ValueId id : node.inputs)
      if (uses.consumers[id].back() == i && !uses.is_output[id]) track[id].reset();
  }
  for (const auto& [name, id] : network.outputs) run.outputs[name] = track[id].value();
  return run;
}

LayerChecks check_layers(const Graph& network, const TensorMap& inputs, std::map<ValueId, Tensor> stored) {
  const Graph wide = widened(network);
  Track exact(wide, signature_of(network), inputs);
  // This one goes on from each tensor that the engine stored.
  Track guided = exact;

  const Uses uses(network);
  const std::vector<bool> stores = find_storing_nodes(network);
  std::vector<Lineage> lineages(network.values.size());
  LayerChecks checks;
  for (int i = 0; i < std::ssize(network.nodes); ++i) {
    const Node& node = network.nodes[i];
    exact.run(wide.nodes[i]);
    guided.run(wide.nodes[i]);

    Lineage lineage;
    for (const ValueId id : node.inputs) lineage.add(lineages[id]);
    if (!only_moves(node)) {
      lineage.add({.kind = name_of(node.op), .tolerance = tolerance_of(network, node)});
      add_origins(node, lineage.origins);
    }
    const auto [multiply, operands] = product_of(node);
    for (const ValueId id : std::span(node.inputs).first(multiply == Multiply::kF16 ? operands : 0))
      lineage.largest_half_operand = std::max(lineage.largest_half_operand, largest_finite(*exact[id]));

    for (const ValueId id : node.outputs) {
      lineages[id] = stores[i] ? Lineage{.sources = {static_cast<int>(checks.layers.size())}} : lineage;
      lineages[id].live_rows = live_rows_of(node, lineages, guided);
      if (!stores[i]) continue;
      Tensor tensor = std::move(stored.extract(id).mapped());
      if (lineages[id].live_rows) tensor = with_specified_rows(tensor, *guided[id], *lineages[id].live_rows);
      checks.layers.push_back(judge(lineage, tensor, *guided[id], *exact[id]));
      if (tensor.shape() != guided[id]->shape()) {
        for (const NamedValue& output : network.outputs) checks.behind_output[output.name] = lineages[id].sources;
        return checks;
      }
      guided[id] = widened(tensor);
    }
    for (const ValueId id : node.inputs) {
      if (uses.consumers[id].back() != i) continue;
      exact[id].reset();
      guided[id].reset();
    }
  }
  for (const auto& [name, id] : network.outputs) checks.behind_output[name] = lineages[id].sources;
  return checks;
}

}  // namespace tenon
