// concat(-x[h:], x[:h]) -> reshape(reverse(reshape(x, [2, h])) * [-1, 1]), and likewise for the two of each pair
//
// This is the quarter turn of rotary positions. As a view it joins the map that mixes it with x, and nothing is copied.
#include <algorithm>

#include "ir/expr_match.h"
#include "passes/gpu_passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

/// A slice along one axis, perhaps negated.
struct SignedHalf {
  ValueId source = 0;
  int axis = 0;
  Dim start;
  int64_t step = 1;
  double sign = 1;
  std::vector<const Node*> nodes;
};

bool only_adds_last_axis(const Rewriter& r, const Node& node) {
  const Shape &from = r[node.inputs[0]].shape, &to = r[node.output()].shape;
  return to.size() == from.size() + 1 && to.back() == 1 && std::equal(from.begin(), from.end(), to.begin());
}

bool only_negates(const Rewriter& r, const Node& node) {
  const Expr& expr = node.as<Map>()->expr;
  return node.inputs.size() == 1 && r[node.inputs[0]].shape == r[node.output()].shape &&
         r.dtype(node.inputs[0]) == r.dtype(node.output()) && is_apply(expr, ScalarOp::kNegate) &&
         expr->operands[0]->kind == Expr::Kind::kInput;
}

std::optional<SignedHalf> signed_half(const Rewriter& r, ValueId id) {
  constexpr size_t kMostNodes = 3;
  SignedHalf half;
  for (const Node* node = r.producer(id); node != nullptr && half.nodes.size() < kMostNodes;
       node = r.producer(node->inputs[0])) {
    half.nodes.push_back(node);
    if (const auto* slice = node->as<Slice>()) {
      half.source = node->inputs[0];
      Shape shape = r[node->output()].shape;
      const Shape& whole = r[half.source].shape;
      half.axis = static_cast<int>(std::ranges::mismatch(shape, whole).in1 - shape.begin());
      if (half.axis == std::ssize(shape) || std::ranges::min(slice->steps) < 1) return std::nullopt;
      shape[half.axis] = shape[half.axis] * 2;
      half.start = slice->starts[half.axis], half.step = slice->steps[half.axis];
      return shape == whole ? std::optional(half) : std::nullopt;
    }
    if (node->as<Map>() && only_negates(r, *node))
      half.sign = -half.sign;
    else if (!node->as<Reshape>() || !only_adds_last_axis(r, *node))
      break;
  }
  return std::nullopt;
}

std::optional<ValueId> swap_in(Rewriter& r, const Node& node) {
  if (!node.as<Concat>() || node.inputs.size() != 2 || !is_float(r.dtype(node.output()))) return std::nullopt;
  const std::optional<SignedHalf> first = signed_half(r, node.inputs[0]), second = signed_half(r, node.inputs[1]);
  if (!first || !second || first->source != second->source || first->axis != second->axis ||
      first->step != second->step || second->start != 0 || first->sign == second->sign)
    return std::nullopt;
  Shape split = r.shape(first->source);
  const int axis = first->axis, joined = node.as<Concat>()->axis;
  const Dim count = r.shape(first->nodes.back()->output())[axis];
  const bool are_halves = first->step == 1 && first->start == count && joined == axis;
  const bool are_pairs = first->step == 2 && first->start == 1 && joined == axis + 1 && joined == std::ssize(split);
  if (!are_halves && !are_pairs) return std::nullopt;

  for (const SignedHalf* half : {&*first, &*second})
    for (const Node* part : half->nodes) r.absorb(*part);
  split[axis] = count;
  split.insert(split.begin() + joined, 2);
  std::vector<int64_t> signs_shape(split.size(), 1);
  signs_shape[joined] = 2;
  const DType dtype = r.dtype(node.output());
  const ValueId signs = r.constant(tensor_from_doubles(dtype, signs_shape, std::array{first->sign, second->sign}));
  const ValueId swapped = r.slice(r.reshape(first->source, split), joined, 1, 2, -1);
  return r.reshape(r.elementwise({swapped, signs}, [](auto x) { return x[0] * x[1]; }), r.shape(node.output()));
}

}  // namespace

void swap_halves(Graph& graph) { Rewriter::apply(graph, swap_in); }

}  // namespace tenon
