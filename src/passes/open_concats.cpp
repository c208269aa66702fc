// slice(concat(a, b)) that is b -> b, also through reshapes, transposes and concatenations along other axes
// f(concat(conv(x), conv(y))) -> concat(f(conv(x)), f(conv(y))), so that the map can join the products
//
// A detector joins the boxes and the scores of all its levels, only to part them again. A decoder stacks the results of
// its layers, and takes the last.
#include <algorithm>

#include "passes/gpu_passes.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

/// These keep the time linear.
constexpr int kMostOpenedDepth = 4;
constexpr size_t kMostOpeningSlices = 8;
/// Beyond this a map's own kernel is quicker than an epilogue that scatters, by 25 us for 21 million scores on an H200.
constexpr int64_t kMostMappedInParts = int64_t{1} << 20;

struct Stretch {
  int axis;
  Dim start, count;
};

std::optional<Stretch> stretch_of(const Rewriter& r, const Node& node) {
  const auto* const slice = node.as<Slice>();
  if (slice == nullptr || std::ranges::count(slice->steps, 1) < std::ssize(slice->steps)) return std::nullopt;
  const Shape &from = r[node.inputs[0]].shape, &to = r[node.output()].shape;
  std::optional<Stretch> stretch;
  for (int axis = 0; axis < std::ssize(from); ++axis) {
    if (from[axis] == to[axis]) continue;
    if (stretch) return std::nullopt;
    stretch = {axis, slice->starts[axis], to[axis]};
  }
  return stretch;
}

std::optional<ValueId> whole_parts(Rewriter& r, const Node& concat, const Stretch& stretch) {
  std::vector<ValueId> parts;
  Dim at = 0;
  for (const ValueId part : concat.inputs) {
    if (!parts.empty() || at == stretch.start) parts.push_back(part);
    at = at + r[part].shape[stretch.axis];
    if (!parts.empty() && at == stretch.start + stretch.count)
      return parts.size() == 1 ? parts[0] : r.concat(parts, stretch.axis);
  }
  return std::nullopt;
}

/// That stretch of `x`, if it can be put together from whole parts of concatenations.
std::optional<ValueId> from_parts(Rewriter& r, ValueId x, Stretch stretch, int depth) {
  const Node* const node = r.producer(x);
  if (node == nullptr || depth > kMostOpenedDepth || (depth > 0 && !r.sole_reader(x))) return std::nullopt;
  if (const auto* concat = node->as<Concat>()) {
    if (concat->axis == stretch.axis) return whole_parts(r, *node, stretch);
    std::vector<ValueId> parts;
    for (const ValueId input : node->inputs) {
      const std::optional<ValueId> part = from_parts(r, input, stretch, depth + 1);
      if (!part) return std::nullopt;
      parts.push_back(*part);
    }
    return r.concat(parts, concat->axis);
  }
  Shape shape = r.shape(x);
  const int axis = stretch.axis;
  if (const auto* transpose = node->as<Transpose>()) {
    stretch.axis = transpose->perm[axis];
  } else if (!node->as<Reshape>() || r.rank(node->inputs[0]) <= axis ||
             !std::equal(shape.begin(), shape.begin() + axis + 1, r[node->inputs[0]].shape.begin())) {
    return std::nullopt;
  }
  shape[axis] = stretch.count;
  const std::optional<ValueId> part = from_parts(r, node->inputs[0], stretch, depth + 1);
  return part ? std::optional(r.add(node->op, {*part}, r.dtype(x), shape)) : std::nullopt;
}

/// Only if the whole is then not needed: a part can lie in just one concatenation.
std::optional<ValueId> open_slice(Rewriter& r, const Node& node) {
  const ValueId x = node.inputs[0];
  const std::vector<const Node*> readers = r.readers(x);
  if (r.is_output(x) || readers.size() > kMostOpeningSlices) return std::nullopt;
  std::optional<ValueId> own;
  for (const Node* reader : readers) {
    const std::optional<Stretch> stretch = stretch_of(r, *reader);
    const std::optional<ValueId> part = stretch ? from_parts(r, x, *stretch, 0) : std::nullopt;
    if (!part) return std::nullopt;
    if (reader == &node) own = part;
  }
  return own;
}

bool is_bare_product(const Rewriter& r, ValueId x, int depth = 0) {
  const Node* const node = r.sole_reader(x) && depth <= kMostOpenedDepth ? r.producer(x) : nullptr;
  if (node != nullptr && (node->as<Reshape>() || node->as<Transpose>()))
    return is_bare_product(r, node->inputs[0], depth + 1);
  return node != nullptr && (node->as<Conv>() || node->as<MatMul>());
}

std::optional<ValueId> map_parts(Rewriter& r, const Node& map) {
  const Node* const concat = map.inputs.size() == 1 ? r.made_by<Concat>(map.inputs[0]) : nullptr;
  const Expr& expr = map.as<Map>()->expr;
  if (concat == nullptr || !r.sole_reader(map.inputs[0]) || r[map.inputs[0]].shape != r[map.output()].shape ||
      product(r[map.output()].shape).typical() > kMostMappedInParts || mentions(expr, Expr::Kind::kIndex) ||
      mentions(expr, Expr::Kind::kFetch) ||
      !std::ranges::all_of(concat->inputs, [&](ValueId part) { return is_bare_product(r, part); }))
    return std::nullopt;
  std::vector<ValueId> parts = concat->inputs;
  for (ValueId& part : parts) part = r.add(map.op, {part}, r.dtype(map.output()), r.shape(part));
  return r.concat(parts, concat->as<Concat>()->axis);
}

}  // namespace

void open_concats(Graph& graph) {
  const bool opened = Rewriter::apply(
      graph, [](Rewriter& r, const Node& node) { return node.as<Slice>() ? open_slice(r, node) : std::nullopt; });
  if (opened) simplify_views(graph);
  Rewriter::apply(graph,
                  [](Rewriter& r, const Node& node) { return node.as<Map>() ? map_parts(r, node) : std::nullopt; });
}

}  // namespace tenon
