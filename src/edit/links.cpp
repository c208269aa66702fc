#include "edit/links.h"

#include <algorithm>
#include <utility>

namespace tenon::edit {
namespace {

std::unordered_set<std::string> names_defined(const Body& body) {
  std::unordered_set<std::string> names;
  for (const Declaration& input : body.inputs) names.insert(input.name);
  for (const auto& [name, constant] : body.initializers) names.insert(name);
  for (const Node& node : body.nodes) names.insert(node.outputs.begin(), node.outputs.end());
  return names;
}

void rename(std::string& name, const Renaming& renaming) {
  if (const auto found = renaming.find(name); found != renaming.end()) name = found->second;
}

}  // namespace

std::vector<const Body*> subgraphs_of(const Node& node) {
  std::vector<const Body*> bodies;
  for (const auto& [name, attribute] : node.attributes)
    if (const auto* body = std::get_if<std::shared_ptr<const Body>>(&attribute)) bodies.push_back(body->get());
  return bodies;
}

void change_subgraphs(Node& node, const std::function<void(Body&)>& change) {
  for (auto& [name, attribute] : node.attributes) {
    auto* body = std::get_if<std::shared_ptr<const Body>>(&attribute);
    if (!body) continue;
    auto copy = std::make_shared<Body>(**body);
    change(*copy);
    *body = std::move(copy);
  }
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

void Names::take_all(const Body& body) {
  taken_.try_emplace("");
  for (const std::string& name : names_defined(body)) taken_.try_emplace(name);
  for (const Node& node : body.nodes) {
    taken_.try_emplace(node.name);
    for (const std::string& name : node.inputs) taken_.try_emplace(name);
    for (const Body* inner : subgraphs_of(node)) take_all(*inner);
  }
}

std::string Names::fresh(const std::string& wish) {
  std::string name = wish;
  while (!taken_.try_emplace(name).second) name = tenon::format("{}_{}", wish, ++taken_[wish]);
  return name;
}

std::string add_constant(Body& body, Names& names, const std::string& wish, Constant constant) {
  return body.initializers.emplace(names.fresh(wish), std::move(constant)).first->first;
}

void sort_nodes(Body& body) {
  const Links links(body);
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
        fail(ErrorCode::kInvalidFile, "node {} waits on a cycle of nodes", quote(body.nodes[node].label()));
      if (producer && states[*producer] == State::kNew) stack.push_back(*producer);
    }
  }
  std::vector<Node> sorted;
  sorted.reserve(order.size());
  for (const int node : order) sorted.push_back(std::move(body.nodes[node]));
  body.nodes = std::move(sorted);
}

void remove_dead_code(Body& body) {
  const Links links(body);
  std::unordered_set<std::string> needed;
  std::vector<bool> is_live(body.nodes.size());
  std::vector<std::string> pending;
  pending.reserve(body.outputs.size());
  for (const Declaration& output : body.outputs) pending.push_back(output.name);
  while (!pending.empty()) {
    const std::optional<int> producer = links.producer(*needed.insert(std::move(pending.back())).first);
    pending.pop_back();
    if (!producer || is_live[*producer]) continue;
    is_live[*producer] = true;
    for (std::string& name : names_read(body.nodes[*producer])) pending.push_back(std::move(name));
  }
  std::vector<Node> live;
  for (size_t i = 0; i < is_live.size(); ++i)
    if (is_live[i]) live.push_back(std::move(body.nodes[i]));
  body.nodes = std::move(live);
  for (const Declaration& input : body.inputs) needed.insert(input.name);
  std::erase_if(body.initializers, [&](const auto& entry) { return !needed.contains(entry.first); });
}

void redirect_reads(Node& node, const Renaming& renaming) {
  for (std::string& name : node.inputs) rename(name, renaming);
  change_subgraphs(node, [&](Body& body) {
    Renaming visible = renaming;
    for (const std::string& name : names_defined(body)) visible.erase(name);
    for (Node& inner : body.nodes) redirect_reads(inner, visible);
    for (Declaration& output : body.outputs) rename(output.name, visible);
  });
}

void rename_values(Body& body, const Renaming& renaming) {
  for (Node& node : body.nodes) {
    redirect_reads(node, renaming);
    for (std::string& name : node.outputs) rename(name, renaming);
  }
  for (auto* list : {&body.inputs, &body.outputs, &body.declarations})
    for (Declaration& declaration : *list) rename(declaration.name, renaming);
  for (auto old = std::exchange(body.initializers, {}); !old.empty();) {
    auto entry = old.extract(old.begin());
    rename(entry.key(), renaming);
    body.initializers.insert(std::move(entry));
  }
}

}  // namespace tenon::edit
