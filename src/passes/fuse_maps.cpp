// map(constant of one element) -> map with a literal
// map(broadcast(x)) -> map(x)
// g(f(x), h(f(x))...) -> one map, where only that map reads f and h and all have one shape
//
// Work never moves across a broadcast, where it would be repeated for every element.
#include <algorithm>
#include <map>
#include <set>

#include "passes/editing.h"
#include "passes/passes.h"

namespace tenon {
namespace {

using Kind = Expr::Kind;

/// These bound a kernel's registers, arguments and time to compile.
constexpr size_t kMostSteps = 128;
constexpr size_t kMostInputs = 16;

/// Collects a new map's inputs, each once.
class MapInputs {
 public:
  /// The kInput or kFetch `access`, reading `value`.
  Expr redirect(const Expr& access, ValueId value) {
    const auto [entry, is_new] = index_of_.try_emplace(value, std::ssize(values_));
    if (is_new) values_.push_back(value);
    Expr::Data data = *access;
    data.index = entry->second;
    return Expr(std::move(data));
  }

  const std::vector<ValueId>& values() const { return values_; }

 private:
  std::map<ValueId, int> index_of_;
  std::vector<ValueId> values_;
};

bool is_access(const Expr& expr) { return expr->kind == Kind::kInput || expr->kind == Kind::kFetch; }

Expr literal(const Tensor& scalar) {
  return is_float(scalar.dtype()) ? Expr::constant(scalar.dtype(), to_doubles(scalar).front())
                                  : Expr::integer(to_integers(scalar).front(), scalar.dtype());
}

/// Whether the node is a map that computes nothing: it spreads a literal, a size, a position or a smaller tensor.
bool only_spreads(const Graph& graph, const Node& node) {
  const auto* map = node.as<Map>();
  if (map == nullptr || map->expr->kind == Kind::kFetch || !map->expr->operands.empty()) return false;
  return map->expr->kind != Kind::kInput || graph[node.inputs[map->expr->index]].shape != graph[node.output()].shape;
}

void inline_leaves(Graph& graph) {
  const Uses uses(graph);
  for (Node& node : graph.nodes) {
    auto* map = node.as<Map>();
    if (map == nullptr) continue;
    MapInputs inputs;
    const auto inline_leaf = [&](const Expr& part) {
      if (!is_access(part)) return part;
      ValueId id = node.inputs[part->index];
      if (part->kind == Kind::kInput && uses.producer[id] >= 0 && only_spreads(graph, graph.nodes[uses.producer[id]])) {
        const Node& spread = graph.nodes[uses.producer[id]];
        const Expr& leaf = spread.as<Map>()->expr;
        if (leaf->kind == Kind::kIndex && graph[id].shape[leaf->index] == 1) return Expr::integer(0);
        if (leaf->kind != Kind::kInput) return leaf;
        id = spread.inputs[leaf->index];
      }
      if (graph[id].constant && graph[id].constant->count() == 1) return literal(*graph[id].constant);
      return inputs.redirect(part, id);
    };
    map->expr = rewrite(map->expr, inline_leaf);
    node.inputs = inputs.values();
  }
  remove_dead_code(graph);
}

/// Maps that become one, which takes the place of the last.
struct Group {
  std::vector<int> members;  ///< From the last to the first.
  std::set<ValueId> inputs;
  std::set<ValueId> fetched;  ///< Inputs read at other positions, which must exist in memory.
  size_t steps = 0;
};

/// The group that holds every reader of `value`.
std::optional<int> reading_group(const Uses& uses, const std::vector<int>& group_of, ValueId value) {
  const std::vector<int>& readers = uses.consumers[value];
  if (uses.is_output[value] || readers.empty()) return std::nullopt;
  const int group = group_of[readers.front()];
  const auto is_member = [&](int reader) { return group_of[reader] == group; };
  return group >= 0 && std::all_of(readers.begin(), readers.end(), is_member) ? std::optional(group) : std::nullopt;
}

bool may_join(const Graph& graph, const Group& group, const Node& node, size_t steps) {
  const auto is_new = [&](ValueId id) { return !group.inputs.contains(id); };
  const size_t inputs = group.inputs.size() - 1 + std::count_if(node.inputs.begin(), node.inputs.end(), is_new);
  return group.steps + steps <= kMostSteps && inputs <= kMostInputs && !group.fetched.contains(node.output()) &&
         graph[node.output()].shape == graph[graph.nodes[group.members.front()].output()].shape;
}

std::vector<Group> find_groups(const Graph& graph) {
  const Uses uses(graph);
  std::vector<Group> groups;
  std::vector<int> group_of(graph.nodes.size(), -1);
  for (int i = static_cast<int>(graph.nodes.size()) - 1; i >= 0; --i) {
    const Node& node = graph.nodes[i];
    if (node.as<Map>() == nullptr) continue;
    const std::vector<TapeStep> tape = to_tape(node.as<Map>()->expr);
    std::optional<int> index = reading_group(uses, group_of, node.output());
    if (!index || !may_join(graph, groups[*index], node, tape.size())) {
      index = static_cast<int>(groups.size());
      groups.emplace_back();
    }
    group_of[i] = *index;
    Group& group = groups[*index];
    group.members.push_back(i);
    group.steps += tape.size();
    group.inputs.erase(node.output());
    group.inputs.insert(node.inputs.begin(), node.inputs.end());
    for (const TapeStep& step : tape)
      if (step.expr->kind == Kind::kFetch) group.fetched.insert(node.inputs[step.expr->index]);
  }
  return groups;
}

Node merge(const Graph& graph, const Group& group) {
  MapInputs inputs;
  std::map<ValueId, Expr> computed;
  std::vector<std::string> origins;
  for (auto member = group.members.rbegin(); member != group.members.rend(); ++member) {
    const Node& node = graph.nodes[*member];
    const auto substitute = [&](const Expr& part) {
      if (!is_access(part)) return part;
      const auto found = computed.find(node.inputs[part->index]);
      return found != computed.end() ? found->second : inputs.redirect(part, node.inputs[part->index]);
    };
    computed.emplace(node.output(), rewrite(node.as<Map>()->expr, substitute));
    merge_origins(origins, node.origins);
  }
  const ValueId output = graph.nodes[group.members.front()].output();
  return {Map{computed.at(output)}, inputs.values(), {output}, std::move(origins)};
}

}  // namespace

void fuse_maps(Graph& graph) {
  inline_leaves(graph);
  for (const Group& group : find_groups(graph))
    if (group.members.size() > 1) graph.nodes[group.members.front()] = merge(graph, group);
  remove_dead_code(graph);
}

}  // namespace tenon
