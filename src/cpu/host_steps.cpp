// Measure, Derive, If and Loop.
#include "ir/host_steps.h"

#include <algorithm>

#include "cpu/cpu.h"

namespace tenon::cpu {
namespace {

std::vector<Tensor> run_if(const Graph& graph, const Node& node, std::span<const Tensor> inputs,
                           std::span<int64_t> symbol_values) {
  const If& op = *node.as<If>();
  const bool taken = op.condition.evaluate(symbol_values) != 0;
  const Graph& body = taken ? *op.if_true : *op.if_false;
  const size_t count = body.inputs.size();
  std::vector<Tensor> outputs = run_body(body, taken ? inputs.first(count) : inputs.last(count), symbol_values);
  assign(graph.symbols, handover_from(body, graph, node, outputs.size()), symbol_values);
  return outputs;
}

std::vector<Tensor> run_loop(const Graph& graph, const Node& node, std::span<const Tensor> inputs,
                             std::span<int64_t> symbol_values) {
  const Loop& op = *node.as<Loop>();
  const Assignment handover = handover_from(*op.body, graph, node, op.carried);
  assign(graph.symbols, handover_into_loop(graph, node), symbol_values);
  std::vector<Tensor> operands(inputs.begin(), inputs.end());
  std::vector<std::vector<std::byte>> stacks(node.outputs.size());
  int64_t count = 0;
  for (bool again = true; again && count < op.limit.evaluate(symbol_values); ++count) {
    set_symbol(graph.symbols[op.iteration], count, symbol_values);
    const std::vector<Tensor> results = run_body(*op.body, operands, symbol_values);
    again = op.again.evaluate(symbol_values) != 0;
    assign(graph.symbols, handover, symbol_values);
    std::copy_n(results.begin(), op.carried, operands.begin());
    for (size_t i = op.carried; i < results.size(); ++i)
      stacks[i].insert(stacks[i].end(), results[i].data(), results[i].data() + results[i].size_bytes());
  }
  set_symbol(graph.symbols[op.count], count, symbol_values);

  operands.resize(op.carried);
  for (size_t i = op.carried; i < stacks.size(); ++i) {
    const Value& output = graph[node.outputs[i]];
    operands.push_back(Tensor::uninitialized(output.dtype, evaluate(output.shape, symbol_values)));
    TENON_ASSERT(operands.back().size_bytes() == stacks[i].size());
    std::ranges::copy(stacks[i], operands.back().data());
  }
  return operands;
}

}  // namespace

std::vector<Tensor> run_step(const Graph& graph, const Node& node, std::span<const Tensor> inputs,
                             std::span<int64_t> symbol_values) {
  if (node.as<If>()) return run_if(graph, node, inputs, symbol_values);
  if (node.as<Loop>()) return run_loop(graph, node, inputs, symbol_values);
  if (const Derive* derive = node.as<Derive>()) {
    assign(graph.symbols, {{derive->symbol, derive->value}}, symbol_values);
    return {Tensor(DType::kI64, {})};
  }
  const Measure* measure = node.as<Measure>();
  if (!measure) return run_node(graph, node, inputs, symbol_values);
  set_symbol(graph.symbols[measure->symbol], inputs[0].elements<int64_t>()[0], symbol_values);
  return {inputs[0]};
}

}  // namespace tenon::cpu
