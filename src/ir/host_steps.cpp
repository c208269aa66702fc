#include "ir/host_steps.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace tenon {
namespace {

void expect(bool holds, const Node& node, std::string_view what) {
  if (!holds) fail(ErrorCode::kInvalidArgument, "{} needs {}", name_of(node.op), what);
}

void hand_over(const Value& from, const Value& to, Assignment& assignment) {
  bool fits = from.dtype == to.dtype && from.rank() == to.rank();
  for (int axis = 0; fits && axis < to.rank(); ++axis) {
    if (from.shape[axis] == to.shape[axis]) continue;
    const std::optional<int> symbol = to.shape[axis].symbol();
    const auto earlier = std::ranges::find(assignment, symbol, &SymbolValue::symbol);
    fits = symbol && (earlier == assignment.end() || earlier->value == from.shape[axis]);
    if (fits && earlier == assignment.end()) assignment.push_back({*symbol, from.shape[axis]});
  }
  if (!fits)
    fail(ErrorCode::kInvalidArgument, "{}{} cannot be handed over as {}{}", name_of(from.dtype), to_string(from.shape),
         name_of(to.dtype), to_string(to.shape));
}

bool is_alike(const Value& a, const Value& b) { return a.dtype == b.dtype && a.shape == b.shape; }

bool is_symbol(const Graph& graph, int index) { return index >= 0 && index < std::ssize(graph.symbols); }

void check_loop(const Graph& graph, const Node& node, const Loop& loop) {
  const Graph& body = *loop.body;
  expect(is_symbol(graph, loop.iteration) && is_symbol(graph, loop.count), node, "symbols to count with");
  const Symbol &iteration = graph.symbols[loop.iteration], &count = graph.symbols[loop.count];
  expect(iteration.min == 0 && count.min == 0 && count.max == iteration.max + 1 && loop.limit.min() >= 0, node,
         "to count from 0, to one more than its last iteration");
  expect(loop.carried >= 0 && loop.carried <= std::min(std::ssize(node.inputs), std::ssize(node.outputs)), node,
         "an input and an output for each value that it carries");
  handover_into_loop(graph, node);
  handover_from(body, graph, node, loop.carried);
  for (int i = 0; i < loop.carried; ++i)
    expect(is_alike(body[body.inputs[i].value], graph[node.outputs[i]]), node, "to give what its body takes");
  for (size_t i = loop.carried; i < node.outputs.size(); ++i) {
    Value row = graph[node.outputs[i]];
    expect(row.rank() > 0 &&
               (row.shape[0] == Dim(count) || (loop.again == 1 && row.shape[0] == min(loop.limit, count.max))),
           node, "a row for each iteration");
    row.shape.erase(row.shape.begin());
    expect(is_alike(row, body[body.outputs[i].value]), node, "rows like its body's outputs");
  }
}

}  // namespace

bool is_host_step(const Node& node) {
  return std::visit([]<class T>(const T&) { return kIsHostStep<T>; }, node.op);
}

bool has_host_steps(const Graph& graph) { return std::ranges::any_of(graph.nodes, is_host_step); }

std::vector<const Graph*> bodies_of(const Node& node) {
  if (const If* branch = node.as<If>()) return {branch->if_true.get(), branch->if_false.get()};
  if (const Loop* loop = node.as<Loop>()) return {loop->body.get()};
  return {};
}

Assignment handover_from(const Graph& body, const Graph& graph, const Node& node, size_t count) {
  Assignment assignment;
  for (size_t i = 0; i < count; ++i) hand_over(body[body.outputs[i].value], graph[node.outputs[i]], assignment);
  return assignment;
}

Assignment handover_into_loop(const Graph& graph, const Node& loop) {
  Assignment assignment;
  for (int i = 0; i < loop.as<Loop>()->carried; ++i)
    hand_over(graph[loop.inputs[i]], graph[loop.outputs[i]], assignment);
  return assignment;
}

void hoist_derivations(std::vector<Node>& nodes) {
  const auto is_derive = [](const Node& node) { return node.as<Derive>() != nullptr; };
  for (auto first = nodes.begin(); first != nodes.end();) {
    const auto end =
        std::find_if(first, nodes.end(), [&](const Node& node) { return is_host_step(node) && !is_derive(node); });
    std::stable_partition(first, end, is_derive);
    first = end == nodes.end() ? end : end + 1;
  }
}

Extract extract(const Graph& graph, std::span<const Node> nodes, std::span<const ValueId> inputs,
                std::span<const ValueId> outputs) {
  std::unordered_set<ValueId> needed(outputs.begin(), outputs.end());
  std::vector<const Node*> kept;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (!is_host_step(*node) && (!needed.contains(node->output()) || graph[node->output()].constant)) continue;
    kept.push_back(&*node);
    needed.insert(node->inputs.begin(), node->inputs.end());
  }

  Extract result = {.graph = {.symbols = graph.symbols}};
  Graph& part = result.graph;
  std::unordered_map<ValueId, ValueId> inner;
  const auto define = [&](ValueId id) {
    part.values.push_back(graph[id]);
    return inner[id] = static_cast<ValueId>(part.values.size()) - 1;
  };
  const auto read = [&](ValueId id) {
    if (const auto found = inner.find(id); found != inner.end()) return found->second;
    const ValueId value = define(id);
    if (graph[id].constant) return value;
    part.inputs.push_back({std::to_string(part.inputs.size()), value});
    result.inputs.push_back(id);
    return value;
  };
  std::ranges::for_each(inputs, read);
  for (auto node = kept.rbegin(); node != kept.rend(); ++node) {
    Node& copy = part.nodes.emplace_back(**node);
    for (ValueId& id : copy.inputs) id = read(id);
    for (ValueId& id : copy.outputs) id = define(id);
  }
  for (const ValueId id : outputs) part.outputs.push_back({std::to_string(part.outputs.size()), read(id)});
  return result;
}

void check_host_step(const Graph& graph, const Node& node) {
  expect(!node.outputs.empty(), node, "an output");
  for (const ValueId id : node.outputs) expect(graph[id].rank() <= kMaxRank, node, "outputs of fewer axes");
  if (const Measure* measure = node.as<Measure>()) {
    expect(is_symbol(graph, measure->symbol), node, "a symbol");
    expect(node.inputs.size() == 1 && node.outputs.size() == 1 && is_alike(graph[node.inputs[0]], {DType::kI64}) &&
               is_alike(graph[node.output()], {DType::kI64}),
           node, "one int64 scalar in, and one out");
    return;
  }
  if (const Derive* derive = node.as<Derive>()) {
    expect(is_symbol(graph, derive->symbol), node, "a symbol");
    expect(node.inputs.empty() && node.outputs.size() == 1 && is_alike(graph[node.output()], {DType::kI64}), node,
           "no input, and one int64 scalar out");
    return;
  }
  const Loop* loop = node.as<Loop>();
  size_t input = 0;
  for (const Graph* body : bodies_of(node)) {
    expect(body != nullptr && body->outputs.size() == node.outputs.size(), node, "bodies that give its outputs");
    expect(input + body->inputs.size() <= node.inputs.size(), node, "the inputs that its bodies take");
    for (const NamedValue& port : body->inputs) {
      const bool is_carried = loop != nullptr && std::cmp_less(input, loop->carried);
      expect(is_carried || is_alike((*body)[port.value], graph[node.inputs[input]]), node, "inputs like its bodies'");
      ++input;
    }
    if (loop == nullptr) handover_from(*body, graph, node, node.outputs.size());
  }
  expect(input == node.inputs.size(), node, "no input that its bodies do not take");
  if (loop != nullptr) check_loop(graph, node, *loop);
}

}  // namespace tenon
