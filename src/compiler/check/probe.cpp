#include "compiler/check/probe.h"

#include <utility>

#include "compiler/fusion.h"
#include "cpu/cpu.h"
#include "passes/passes.h"
#include "runtime/engine.h"
#include "runtime/executor.h"

namespace tenon {
namespace {

/// To the nearest number of 11 significant bits, by Veltkamp's splitting.
Expr rounded_to_tf32(const Expr& x) {
  const Expr scaled = x * x.like(0x1p13 + 1);
  return select(apply(ScalarOp::kAbs, x) < x.like(0x1p113), scaled - (scaled - x), x);
}

void round_as_gpu_does(Graph& graph) {
  for (const int host : find_epilogue_hosts(graph)) {
    if (host < 0) continue;
    Value& in_registers = graph[graph.nodes[host].output()];
    in_registers.dtype = computed_type(in_registers.dtype);
  }
  for (Node& node : std::exchange(graph.nodes, {})) {
    const auto [multiply, operands] = product_of(node);
    const DType dtype = multiply == Multiply::kF16    ? DType::kF16
                        : multiply == Multiply::kBF16 ? DType::kBF16
                                                      : DType::kF32;
    for (ValueId& operand : std::span(node.inputs).first(multiply != Multiply::kExact ? operands : 0)) {
      const bool is_tf32 = multiply == Multiply::kTf32;
      // Only float32 has more bits than tf32.
      if (is_tf32 ? graph[operand].dtype != dtype : graph[operand].dtype == dtype) continue;
      const Expr x = Expr::input(0, graph[operand].dtype);
      const ValueId rounded = graph.add_value(dtype, graph[operand].shape);
      graph.nodes.push_back({Map{is_tf32 ? rounded_to_tf32(x) : x}, {operand}, {rounded}, node.origins});
      operand = rounded;
    }
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace

Product product_of(const Node& node) {
  if (const auto* conv = node.as<Conv>()) return {conv->multiply, 2};
  if (const auto* matmul = node.as<MatMul>()) return {matmul->multiply, 2};
  if (const auto* sparse = node.as<SparseConv>()) return {sparse->multiply, 2};
  if (const auto* attention = node.as<Attention>()) return {attention->multiply, 3};
  if (const auto* recur = node.as<Recur>()) return {recur->multiply, 1};
  return {};
}

bool only_moves(const Node& node) {
  return node.as<Reshape>() || node.as<Transpose>() || node.as<Slice>() || node.as<Concat>();
}

std::vector<bool> find_storing_nodes(const Graph& network) {
  std::vector<bool> stores;
  stores.reserve(network.nodes.size());
  for (const Node& node : network.nodes) stores.push_back(!only_moves(node));
  for (const int host : find_epilogue_hosts(network))
    if (host >= 0) stores[host] = false;
  return stores;
}

TensorMap run_prepared(Graph network, const TensorMap& inputs, const BuildOptions& options, const TrialSite& site) {
  if (!site.device) {
    for_each_stretch(network, round_as_gpu_does);
    return cpu::run(network, inputs);
  }
  const EngineContents contents = {
      .plans = compile_prepared({{std::string(kNetworkProgram), std::move(network)}}, options, site.environment)};
  const EngineFile engine(serialize_engine(contents), "the trial engine");
  return gpu_executor(engine_from_file(engine, *site.device, {.checks_faults = false}))->run(inputs);
}

std::map<ValueId, Tensor> run_probed(const Graph& network, const TensorMap& inputs, const BuildOptions& options,
                                     const TrialSite& site) {
  const std::vector<bool> stores = find_storing_nodes(network);
  Graph probe = network;
  probe.nodes.clear();
  for (size_t port = 0; port < probe.outputs.size(); ++port) probe.outputs[port].name = format("output {}", port);
  std::map<ValueId, std::string> names;
  for (size_t i = 0; i < network.nodes.size(); ++i) {
    probe.nodes.push_back(network.nodes[i]);
    if (!stores[i]) continue;
    for (const ValueId id : network.nodes[i].outputs) {
      // A kernel would write an output row-major. A slice is copied out instead, so the tensor keeps its layout.
      const Value& value = network[id];
      const ValueId copy = probe.add_value(value.dtype, value.shape);
      probe.nodes.push_back({Slice{Shape(value.rank(), 0), std::vector<int64_t>(value.rank(), 1)}, {id}, {copy}});
      names[id] = format("stored {}", id);
      probe.outputs.push_back({names[id], copy});
    }
  }
  const TensorMap outputs = run_prepared(std::move(probe), inputs, options, site);
  std::map<ValueId, Tensor> stored;
  for (const auto& [id, name] : names) stored.emplace(id, outputs.at(name));
  return stored;
}

}  // namespace tenon
