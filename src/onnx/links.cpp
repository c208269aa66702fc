#include "onnx/links.h"

#include <algorithm>
#include <set>
#include <utility>

namespace tenon::onnx {
namespace {

std::vector<int> execution_order(const Body& body, const Links& links) {
  enum class State : uint8_t { kNew, kOpen, kPlaced };
  std::vector<State> states(body.nodes.size());
  std::vector<int> order, stack;
  for (int i = static_cast<int>(body.nodes.size()) - 1; i >= 0; --i) stack.push_back(i);
  while (!stack.empty()) {
    const int node = stack.back();
    if (states[node] != State::kNew) {
      if (std::exchange(states[node], State::kPlaced) == State::kOpen) order.push_back(node);
      stack.pop_back();
      continue;
    }
    states[node] = State::kOpen;
    const std::vector<std::string> names = names_read(body.nodes[node]);
    for (auto name = names.rbegin(); name != names.rend(); ++name) {
      const std::optional<int> producer = links.producer(*name);
      if (producer && states[*producer] == State::kOpen)
        fail(ErrorCode::kInvalidFile, "node {} waits on a cycle of nodes. Export the model again",
             quote(body.nodes[node].label()));
      if (producer && states[*producer] == State::kNew) stack.push_back(*producer);
    }
  }
  return order;
}

/// What defines each name that a graph has so far, and the same for the graphs around it.
struct Definitions {
  const Definitions* outer = nullptr;
  std::unordered_map<std::string_view, std::string_view> own;
};

/// As in ONNX's checker, a subgraph's input or initializer may hide a name from around it, and a node's output may not.
void check_definitions(const Body& body, const Definitions* outer) {
  Definitions defined{outer};
  for (const Declaration& input : body.inputs)
    if (!defined.own.emplace(input.name, "an input").second)
      fail(ErrorCode::kInvalidFile, "the model has two inputs named {}. Export it again", quote(input.name));
  for (const auto& [name, constant] : body.initializers) defined.own.emplace(name, "an initializer");
  for (const Node& node : body.nodes) {
    for (const Body* inner : subgraphs_of(node)) check_definitions(*inner, &defined);
    for (const std::string& name : node.outputs) {
      if (name.empty()) continue;
      for (const Definitions* at = &defined; at; at = at->outer)
        if (const auto found = at->own.find(name); found != at->own.end())
          fail(ErrorCode::kInvalidFile,
               "node {} writes {}, which is already {}{}. A name may be defined only once: export the model again, or "
               "rename one of them",
               quote(node.label()), quote(name), found->second, at == &defined ? "" : " in a graph around it");
      defined.own.emplace(name, "the output of a node");
    }
  }
}

}  // namespace

std::vector<const Body*> subgraphs_of(const Node& node) {
  std::vector<const Body*> bodies;
  for (const auto& [name, attribute] : node.attributes)
    if (const auto* body = std::get_if<std::shared_ptr<const Body>>(&attribute)) bodies.push_back(body->get());
  return bodies;
}

std::unordered_set<std::string> names_defined(const Body& body) {
  std::unordered_set<std::string> names;
  for (const Declaration& input : body.inputs) names.insert(input.name);
  for (const auto& [name, constant] : body.initializers) names.insert(name);
  for (const Node& node : body.nodes) names.insert(node.outputs.begin(), node.outputs.end());
  return names;
}

std::vector<std::string> names_read(const Node& node) {
  std::vector<std::string> names;
  std::unordered_set<std::string> seen = {""};
  const auto add = [&](const std::string& name) {
    if (seen.insert(name).second) names.push_back(name);
  };
  std::ranges::for_each(node.inputs, add);
  for (const Body* body : subgraphs_of(node)) {
    const std::unordered_set<std::string> own = names_defined(*body);
    for (const Node& inner : body->nodes)
      for (const std::string& name : names_read(inner))
        if (!own.contains(name)) add(name);
    for (const Declaration& output : body->outputs)
      if (!own.contains(output.name)) add(output.name);
  }
  return names;
}

Links::Links(const Body& body) {
  for (int i = 0; i < std::ssize(body.nodes); ++i) {
    for (const std::string& name : names_read(body.nodes[i])) consumers_[name].push_back(i);
    for (const std::string& name : body.nodes[i].outputs)
      if (!name.empty() && !producers_.emplace(name, i).second)
        fail(ErrorCode::kInvalidFile, "nodes {} and {} both write {}. Export the model again",
             quote(body.nodes[producers_[name]].label()), quote(body.nodes[i].label()), quote(name));
  }
  for (const Declaration& output : body.outputs) outputs_.insert(output.name);
}

std::optional<int> Links::producer(const std::string& name) const {
  const auto found = producers_.find(name);
  return found == producers_.end() ? std::nullopt : std::optional(found->second);
}

std::span<const int> Links::consumers(const std::string& name) const {
  const auto found = consumers_.find(name);
  return found == consumers_.end() ? std::span<const int>() : found->second;
}

std::optional<int> Links::sole_consumer(const std::string& name) const {
  const std::span<const int> readers = consumers(name);
  return readers.size() == 1 && !is_output(name) ? std::optional(readers[0]) : std::nullopt;
}

std::vector<bool> find_needed(const Body& body, const Links& links) {
  std::vector<bool> is_needed(body.nodes.size());
  std::vector<std::string> pending;
  pending.reserve(body.outputs.size());
  for (const Declaration& output : body.outputs) pending.push_back(output.name);
  while (!pending.empty()) {
    const std::optional<int> producer = links.producer(pending.back());
    pending.pop_back();
    if (!producer || is_needed[*producer]) continue;
    is_needed[*producer] = true;
    for (std::string& name : names_read(body.nodes[*producer])) pending.push_back(std::move(name));
  }
  return is_needed;
}

std::vector<const Node*> needed_nodes(const Body& body) {
  const Links links(body);
  const std::vector<bool> is_needed = find_needed(body, links);
  std::vector<const Node*> needed;
  for (const int node : execution_order(body, links))
    if (is_needed[node]) needed.push_back(&body.nodes[node]);
  return needed;
}

void sort_nodes(Body& body) {
  std::vector<Node> sorted;
  sorted.reserve(body.nodes.size());
  for (const int node : execution_order(body, Links(body))) sorted.push_back(std::move(body.nodes[node]));
  body.nodes = std::move(sorted);
}

void require_distinct_names(const Model& model) {
  check_definitions(model.graph, nullptr);
  std::set<std::vector<std::string_view>> functions;
  for (const Function& function : model.functions) {
    if (!functions.insert({function.domain, function.name, function.overload}).second)
      fail(ErrorCode::kInvalidFile, "the model has two functions named {}. Export it again", quote(function.name));
    try {
      check_definitions(function.body, nullptr);
    } catch (const Error& error) {
      fail(error.code(), "function {}: {}", quote(function.name), error.what());
    }
  }
}

}  // namespace tenon::onnx
