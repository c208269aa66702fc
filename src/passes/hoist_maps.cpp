// map(view(kernel(x)), side) -> view(map(kernel(x), inverse view(side))), so that the map can join the kernel
#include <algorithm>

#include "passes/gpu_passes.h"
#include "passes/regrouping.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

constexpr size_t kMostViews = 8;
/// How large a constant may grow where a reshape makes it repeat.
constexpr int64_t kMostRepeatedElements = int64_t{1} << 16;

bool takes_epilogue(const Node& node) {
  return node.as<Conv>() || node.as<MatMul>() || node.as<Pool>() || node.as<Reduce>() || node.as<Softmax>() ||
         node.as<Norm>() || node.as<Attention>();
}

/// Whether the node joins convolutions that stand for one node of the model, as do the phases of a transposed one.
bool joins_phases(const Rewriter& r, const Node& node) {
  return node.as<Concat>() && !node.origins.empty() && std::ranges::all_of(node.inputs, [&](ValueId id) {
           const Node* part = r.producer(id);
           return part != nullptr && r.sole_reader(id) && part->origins == node.origins &&
                  (part->as<Conv>() || joins_phases(r, *part));
         });
}

/// The map on `inputs`, among which `source` has its whole shape. Each phase gets a map of its own.
ValueId map_at_source(Rewriter& r, const Node& map, const std::vector<ValueId>& inputs, ValueId source) {
  const Node* join = r.producer(source);
  if (join == nullptr || !joins_phases(r, *join)) return r.add(map.op, inputs, r.dtype(map.output()), r.shape(source));
  const int axis = join->as<Concat>()->axis;
  std::vector<ValueId> parts;
  Dim start = 0;
  for (const ValueId part : join->inputs) {
    const Dim count = r.shape(part)[axis];
    std::vector<ValueId> own = inputs;
    for (ValueId& id : own) id = id == source ? part : r[id].shape[axis] == 1 ? id : r.slice(id, axis, start, count);
    parts.push_back(map_at_source(r, map, own, part));
    start = start + count;
  }
  const ValueId y = r.concat(parts, axis);
  r.graph().nodes.back().origins = join->origins;
  return y;
}

/// The views from `x` back to a kernel or a map, if nothing else reads any value on the way.
std::optional<std::vector<const Node*>> views_from_kernel(const Rewriter& r, ValueId x) {
  std::vector<const Node*> views;
  while (views.size() <= kMostViews) {
    const Node* node = r.producer(x);
    if (node == nullptr || !r.sole_reader(x)) break;
    if (takes_epilogue(*node) || ((node->as<Map>() || joins_phases(r, *node)) && !views.empty())) return views;
    if (!is_view(*node)) break;
    views.push_back(node);
    x = node->inputs[0];
  }
  return std::nullopt;
}

/// A map's other input as it would be before the views, unless that is likely to cost a copy.
std::optional<ValueId> before_views(Rewriter& r, ValueId side, const std::vector<const Node*>& views) {
  const bool is_fixed = r[side].constant.has_value();
  bool is_transposed = false;
  for (const Node* view : views) {
    const Shape before = r.shape(view->inputs[0]), after = r.shape(view->output()), own = r.shape(side);
    if (const auto* transpose = view->as<Transpose>()) {
      side = r.transpose(side, inverse_of(transpose->perm));
      is_transposed = true;
    } else if (const auto* slice = view->as<Slice>()) {
      // The map would also run on what is cut away, so that should be a rim.
      if (product(before).typical() > 2 * product(after).typical()) return std::nullopt;
      for (size_t axis = 0; axis < own.size(); ++axis)
        if (own[axis] != 1 && (before[axis] != after[axis] || slice->steps[axis] != 1)) return std::nullopt;
    } else {
      const std::optional<Regrouping> groups = Regrouping::of(after, before);
      if (!is_fixed && is_transposed && own == after && (!groups || groups->merges())) return std::nullopt;
      side = reshape_operand(r, side, after, before);
      const Dim count = product(r[side].shape);
      if (count != product(own) && !(is_fixed && count.is_constant() && count.max() <= kMostRepeatedElements))
        return std::nullopt;
    }
  }
  return side;
}

std::optional<ValueId> hoist_along(Rewriter& r, const Node& map, const std::vector<const Node*>& views) {
  const ValueId source = views.back()->inputs[0];
  std::vector<ValueId> inputs;
  for (const ValueId id : map.inputs) {
    const std::optional<ValueId> input = id == views.front()->output() ? source : before_views(r, id, views);
    if (!input) return std::nullopt;
    inputs.push_back(*input);
  }
  ValueId y = map_at_source(r, map, inputs, source);
  for (auto view = views.rbegin(); view != views.rend(); ++view) {
    y = r.repeat_view(**view, y);
    r.graph().nodes.back().origins = (*view)->origins;
  }
  return y;
}

std::optional<ValueId> hoist(Rewriter& r, const Node& node) {
  const auto* map = node.as<Map>();
  if (map == nullptr || mentions(map->expr, Expr::Kind::kIndex) || mentions(map->expr, Expr::Kind::kFetch))
    return std::nullopt;
  std::vector<std::vector<const Node*>> paths;
  for (const ValueId id : node.inputs) {
    if (r.rank(id) != r.rank(node.output())) return std::nullopt;
    const auto views = r[id].shape == r[node.output()].shape ? views_from_kernel(r, id) : std::nullopt;
    if (views && views->empty()) return std::nullopt;  // It has a kernel to join already.
    if (views) paths.push_back(*views);
  }
  for (const std::vector<const Node*>& views : paths)
    if (const std::optional<ValueId> result = hoist_along(r, node, views)) return result;
  return std::nullopt;
}

}  // namespace

bool hoist_maps(Graph& graph) { return Rewriter::apply(graph, hoist); }

}  // namespace tenon
