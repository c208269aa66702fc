#include "onnx/folding.h"

#include <algorithm>
#include <utility>

#include "cpu/cpu.h"
#include "ir/host_steps.h"

namespace tenon::onnx {
namespace {

/// Room for any shape, list of pads or list of split sizes.
constexpr int64_t kSmallElements = 256;
/// Larger inputs are data, and a network that branches on its data must not be run here.
constexpr int64_t kMaxAssumedElements = 4096;
/// A few bytes of a model can describe a tensor of any size.
constexpr int64_t kMaxGrownElements = int64_t{1} << 27;

std::optional<Shape> whole_numbers(const SymbolicTensor& elements) {
  Shape dims;
  for (const std::optional<Fraction>& element : elements) {
    if (!element || element->denominator != 1) return std::nullopt;
    dims.push_back(element->numerator);
  }
  return dims;
}

}  // namespace

void Folder::assume(ValueId input, const Tensor& value) {
  catch_up();
  if (value.count() > kMaxAssumedElements || graph_[input].shape != to_shape(value.shape())) return;
  known_[input] = {.source = Source::kAssumptions, .tensor = value};
}

void Folder::leave_to_run(ValueId value) {
  catch_up();
  known_[value].source = Source::kRun;
}

void Folder::drop_nodes_from(size_t first) {
  graph_.nodes.erase(graph_.nodes.begin() + static_cast<ptrdiff_t>(first), graph_.nodes.end());
  nodes_seen_ = std::min(nodes_seen_, first);
}

const tenon::Node* Folder::producer(ValueId value) {
  catch_up();
  return known_[value].producer < 0 ? nullptr : &graph_.nodes[known_[value].producer];
}

void Folder::catch_up() {
  known_.resize(graph_.values.size());
  for (; inputs_seen_ < graph_.inputs.size(); ++inputs_seen_)
    known_[graph_.inputs[inputs_seen_].value].source = Source::kRun;
  for (; nodes_seen_ < graph_.nodes.size(); ++nodes_seen_) classify(static_cast<int>(nodes_seen_));
}

void Folder::classify(int node_index) {
  const tenon::Node& node = graph_.nodes[node_index];
  Source source = is_host_step(node) || node.as<Custom>() ? Source::kRun : Source::kConstants;
  for (const ValueId input : node.inputs) source = std::max(source, known_[input].source);
  if (source == Source::kConstants && cpu::mentions_symbols(graph_, node)) source = Source::kSymbols;
  for (const ValueId output : node.outputs) known_[output] = {.source = source, .producer = node_index};
  if (source <= Source::kSymbols && is_small(node.output())) evaluate(node.output());
}

bool Folder::is_small(ValueId value) const {
  const Shape& shape = graph_[value].shape;
  return tenon::is_constant(shape) && product(shape).constant() <= kSmallElements;
}

const std::optional<Tensor>& Folder::tensor_of(ValueId value) const {
  return graph_[value].constant ? graph_[value].constant : known_[value].tensor;
}

std::optional<SymbolicTensor> Folder::elements_of(ValueId value) const {
  if (tensor_of(value) && is_small(value)) return to_symbolic(*tensor_of(value));
  return known_[value].elements;
}

void Folder::evaluate(ValueId value) {
  if (known_[value].source == Source::kRun) return;
  std::vector<int> nodes;
  for (std::vector<ValueId> pending = {value}; !pending.empty();) {
    const ValueId next = pending.back();
    pending.pop_back();
    Knowledge& known = known_[next];
    if (std::exchange(known.evaluated, true)) continue;
    if (known.producer < 0) {
      if (known.source == Source::kAssumptions) assumptions_used_.insert(next);
      continue;
    }
    nodes.push_back(known.producer);
    const std::vector<ValueId>& inputs = graph_.nodes[known.producer].inputs;
    pending.insert(pending.end(), inputs.begin(), inputs.end());
  }
  std::sort(nodes.begin(), nodes.end());
  for (const int node : nodes) evaluate_node(graph_.nodes[node]);
}

void Folder::evaluate_node(tenon::Node& node) {
  Value& output = graph_[node.output()];
  Knowledge& known = known_[node.output()];
  const bool holds_in_every_run = known.source <= Source::kSymbols;

  std::vector<Tensor> tensors;
  for (const ValueId input : node.inputs)
    if (tensor_of(input)) tensors.push_back(*tensor_of(input));
  if (tensors.size() == node.inputs.size() && !cpu::mentions_symbols(graph_, node)) {
    int64_t growth = product(output.shape).constant();
    for (const Tensor& tensor : tensors) growth = std::max<int64_t>(growth - tensor.count(), 0);
    if (growth > kMaxGrownElements - grown_elements_)
      fail(ErrorCode::kUnsupported,
           "working out its constants before the run would generate over {} elements, the last as {}. Store the result "
           "in the model instead",
           kMaxGrownElements, to_string(output.shape));
    grown_elements_ += growth;
    if (!budget_.spend_on(graph_, node))
      fail(ErrorCode::kUnsupported,
           "working out its constants before the run would take too long, at a {} that gives {}. Store the result in "
           "the model instead",
           name_of(node.op), to_string(output.shape));
    known.tensor = cpu::run_node(graph_, node, tensors, {}).front();
  } else if (is_small(node.output())) {
    std::vector<SymbolicTensor> inputs;
    for (const ValueId input : node.inputs) {
      std::optional<SymbolicTensor> elements = elements_of(input);
      if (!elements) return;
      inputs.push_back(std::move(*elements));
    }
    known.elements = run_symbolically(graph_, node, inputs);
    const std::optional<Shape> dims = whole_numbers(*known.elements);
    if (dims && tenon::is_constant(*dims)) {
      known.tensor = tensor_from_integers(output.dtype, typical(output.shape), typical(*dims));
    } else if (dims && holds_in_every_run) {
      node.op = Map{expression_of(*dims, output.shape, output.dtype)};
      node.inputs.clear();
    }
  }
  if (known.tensor && holds_in_every_run) {
    output.constant = std::exchange(known.tensor, std::nullopt);
    known.source = Source::kConstants;
  }
}

bool Folder::is_constant(ValueId value) {
  catch_up();
  return known_[value].source == Source::kConstants;
}

bool Folder::waits_for_data(ValueId value) {
  catch_up();
  return known_[value].source == Source::kRun;
}

std::optional<Tensor> Folder::tensor(ValueId value) {
  catch_up();
  evaluate(value);
  return tensor_of(value);
}

std::optional<Shape> Folder::dims(ValueId value) {
  if (const std::optional<Tensor> numbers = tensor(value)) return to_shape(to_integers(*numbers));
  return known_[value].elements ? whole_numbers(*known_[value].elements) : std::nullopt;
}

std::optional<Shape> Folder::settled_dims(ValueId value) {
  catch_up();
  return known_[value].source <= Source::kSymbols ? dims(value) : std::nullopt;
}

std::vector<std::string> Folder::inputs_behind(ValueId value) {
  catch_up();
  std::vector<bool> needed(graph_.values.size());
  needed[value] = true;
  for (int i = known_[value].producer; i >= 0; --i)
    if (std::ranges::any_of(graph_.nodes[i].outputs, [&](ValueId output) { return needed[output]; }))
      for (const ValueId input : graph_.nodes[i].inputs) needed[input] = true;
  std::vector<std::string> names;
  for (const NamedValue& input : graph_.inputs)
    if (needed[input.value]) names.push_back(input.name);
  return names;
}

void Folder::finish() {
  catch_up();
  std::vector<bool> needed(graph_.values.size());
  for (const NamedValue& output : graph_.outputs) needed[output.value] = true;
  const auto is_dropped = [&](const tenon::Node& node) {
    return !is_host_step(node) && (!needed[node.output()] || graph_[node.output()].constant);
  };
  for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node)
    if (!is_dropped(*node))
      for (const ValueId input : node->inputs) needed[input] = true;
  std::erase_if(graph_.nodes, is_dropped);
  hoist_derivations(graph_.nodes);
  for (size_t value = 0; value < needed.size(); ++value)
    if (!needed[value]) graph_.values[value].constant.reset();
}

}  // namespace tenon::onnx
