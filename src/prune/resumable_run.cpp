#include "prune/resumable_run.h"

#include "cpu/binding.h"
#include "cpu/cpu.h"

namespace tenon::pruning {

ResumableRun::ResumableRun(const Graph& graph, const TensorMap& inputs) {
  const cpu::Binding binding = cpu::bind_inputs(graph, inputs);
  for (size_t i = 0; i < graph.inputs.size(); ++i) tensors_[graph.inputs[i].value] = binding.inputs[i];
  symbol_values_ = binding.symbol_values;
}

std::vector<int> ResumableRun::last_uses(const Graph& graph) {
  std::vector<int> last(graph.values.size(), -1);
  for (int node = 0; node < std::ssize(graph.nodes); ++node)
    for (const auto* values : {&graph.nodes[node].inputs, &graph.nodes[node].outputs})
      for (const ValueId value : *values) last[value] = node;
  return last;
}

void ResumableRun::run_to(int end, const Graph& graph, const std::vector<int>& last_uses) {
  for (; next_ < end; ++next_) {
    const Node& node = graph.nodes[next_];
    std::vector<Tensor> operands;
    operands.reserve(node.inputs.size());
    for (const ValueId id : node.inputs) operands.push_back(graph[id].constant ? *graph[id].constant : tensors_.at(id));
    std::erase_if(tensors_, [&](const auto& entry) { return last_uses[entry.first] <= next_; });
    std::vector<Tensor> results = cpu::run_step(graph, node, operands, symbol_values_);
    for (size_t i = 0; i < results.size(); ++i) tensors_[node.outputs[i]] = std::move(results[i]);
  }
}

const Tensor* ResumableRun::find(ValueId value) const {
  const auto found = tensors_.find(value);
  return found == tensors_.end() ? nullptr : &found->second;
}

}  // namespace tenon::pruning
