// An island starts at casts to float32, and holds what is computed from them and from constants alone. In a float32
// export the cast that ends it looks like those that start it, and exports are also strewn with casts of inputs, of
// masks and around norms. So only two kinds of product count:
//   cast(a) * cast(b), as in a linear attention
//   cast(cast(a) * weights), unless `a` is the network's input or the second cast is many products away
#include "passes/islands.h"

#include <algorithm>
#include <map>

#include "ir/float32_cast.h"
#include "ir/host_steps.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

/// More than this between two casts that change nothing is a network with a cast at each end.
constexpr int kMostProducts = 8;

/// Where a value stands.
struct Standing {
  bool varies = false;  ///< Depends on the graph's inputs.
  bool is_raw = true;   ///< An input, at most rearranged and rescaled.
  bool is_inside = false;
  // The rest is about the way from the casts.
  bool has_worked = false;  ///< Something other than maps and views lies on it, so the next cast ends the island.
  bool has_weights = false;
  bool is_from_raw = false;
  bool is_widened = false;  ///< A cast was from 16 bits, so the model's types leave no doubt.
  int products = 0;
};

bool is_product(const Node& node) { return node.as<Conv>() || node.as<MatMul>(); }

bool only_rescales(const Node& node) {
  if (!node.as<Map>()) return is_view(node) || node.as<Concat>();
  return std::ranges::all_of(to_tape(node.as<Map>()->expr), [](const TapeStep& step) {
    using enum ScalarOp;
    const ScalarOp op = step.expr->op;
    return step.expr->kind != Expr::Kind::kApply || op == kAdd || op == kSubtract || op == kMultiply || op == kDivide;
  });
}

class IslandFinder {
 public:
  IslandFinder(const Graph& graph, bool is_body) : graph_(graph), standings_(graph.values.size()) {
    for (const NamedValue& input : graph.inputs) standings_[input.value] = {.varies = true, .is_raw = !is_body};
    for (const Node& node : graph.nodes)
      for (const std::string& origin : node.origins) ++primitives_of_[origin];
    // The conversion of a port's type bears its name.
    for (const NamedValue& input : graph.inputs) ++primitives_of_[input.name];
  }

  void add_to(Islands& islands) {
    std::vector<bool> is_closed(graph_.values.size()), is_kept(graph_.values.size());
    for (const Node& node : graph_.nodes)
      for (const ValueId id : node.outputs) standings_[id] = standing_after(node);

    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
      if (node->outputs.empty()) continue;
      const ValueId y = node->output();
      const Standing& own = standings_[y];
      if (own.is_inside && is_product(*node) && (!own.has_weights || (is_closed[y] && !own.is_from_raw))) {
        islands.products.insert(node->origins.begin(), node->origins.end());
        is_kept[y] = true;
      }
      const bool starts = own.is_inside && is_cast(*node);
      for (const ValueId id : node->inputs) {
        if (!standings_[id].is_inside || starts) continue;
        if (own.is_inside ? is_closed[y] : is_cast(*node) || narrows(*node)) is_closed[id] = true;
        if (is_kept[y]) is_kept[id] = true;
      }
    }

    std::vector<bool> follows_product(graph_.values.size());
    for (const Node& node : graph_.nodes) {
      if (node.outputs.empty() || !standings_[node.output()].is_inside) continue;
      const ValueId y = node.output();
      follows_product[y] = is_product(node)
                               ? is_kept[y]
                               : std::ranges::any_of(node.inputs, [&](ValueId id) { return follows_product[id]; });
      if (is_kept[y] || follows_product[y]) islands.nodes.insert(node.origins.begin(), node.origins.end());
    }
  }

 private:
  /// Other operators widen their operands too, on the way to several primitives.
  bool is_cast(const Node& node) const {
    return is_float32_cast(graph_, node) && node.origins.size() == 1 && primitives_of_.at(node.origins[0]) == 1;
  }

  bool narrows(const Node& node) const {
    const DType dtype = graph_[node.output()].dtype;
    return dtype == DType::kF16 || dtype == DType::kBF16;
  }

  Standing standing_after(const Node& node) const {
    Standing result = {.is_inside = true};
    for (const ValueId id : node.inputs) {
      const Standing& input = standings_[id];
      if (!input.varies) continue;
      result.varies = true;
      result.is_raw &= input.is_raw;
      result.is_inside &= input.is_inside || !is_float(graph_[id].dtype);
      result.has_worked |= input.has_worked;
      result.has_weights |= input.has_weights;
      result.is_from_raw |= input.is_from_raw;
      result.is_widened |= input.is_widened;
      result.products = std::max(result.products, input.products);
    }
    if (is_host_step(node)) return {.varies = true, .is_raw = false};
    if (!result.varies) return {};
    const Standing outside = {.varies = true, .is_raw = result.is_raw && only_rescales(node)};
    if (is_cast(node)) {
      if (result.is_inside && result.has_worked) return outside;
      return {.varies = true,
              .is_raw = outside.is_raw,
              .is_inside = true,
              .is_from_raw = outside.is_raw,
              .is_widened = node.as<Map>() != nullptr};
    }
    result.is_raw = outside.is_raw;
    result.has_worked |= !node.as<Map>() && !is_view(node) && !node.as<Concat>();
    if (is_product(node)) {
      ++result.products;
      result.has_weights |= !standings_[node.inputs[0]].varies || !standings_[node.inputs[1]].varies;
    }
    const bool stays = result.is_inside && graph_[node.output()].dtype == DType::kF32 &&
                       std::ranges::any_of(node.inputs, [&](ValueId id) { return standings_[id].is_inside; });
    return stays && (result.is_widened || result.products <= kMostProducts) ? result : outside;
  }

  const Graph& graph_;
  std::vector<Standing> standings_;
  std::map<std::string, int> primitives_of_;
};

void add_islands(const Graph& graph, bool is_body, Islands& islands) {
  IslandFinder(graph, is_body).add_to(islands);
  for (const Node& node : graph.nodes)
    for (const Graph* body : bodies_of(node)) add_islands(*body, true, islands);
}

}  // namespace

Islands find_islands(const Graph& imported) {
  Islands islands;
  add_islands(imported, false, islands);
  return islands;
}

}  // namespace tenon
