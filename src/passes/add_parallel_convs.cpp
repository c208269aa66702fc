// f(conv(x, v) + conv(x, w)) -> f(conv(x, v + w with zeros around it)), where one window lies within the other
//
// That is a RepVGG block that was exported as it was trained.
#include <algorithm>

#include "ir/expr_match.h"
#include "passes/gpu_passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

/// The convolution of constant weights that makes this term of the map, if nothing else reads it.
const Node* summed_conv(const Rewriter& r, const Node& map, const std::vector<TapeStep>& tape, int step) {
  const Expr& term = tape[step].expr;
  if (term->kind != Expr::Kind::kInput) return nullptr;
  const ValueId y = map.inputs[term->index];
  const Node* const conv = r.made_by<Conv>(y);
  int64_t uses = 0;
  for (const TapeStep& other : tape) uses += std::ranges::count(other.operands, step);
  const auto is_known = [&](ValueId id) { return r[id].constant.has_value(); };
  const bool serves = conv != nullptr && uses == 1 && std::ranges::count(map.inputs, y) == 1 && r.sole_reader(y) &&
                      !conv->is_scaled_product() && std::all_of(conv->inputs.begin() + 1, conv->inputs.end(), is_known);
  return serves ? conv : nullptr;
}

/// For each axis, the tap of the outer window at which the inner one starts.
std::optional<std::vector<int64_t>> taps_before(const Window& inner, const Window& outer) {
  std::vector<int64_t> taps;
  for (size_t axis = 0; axis < outer.size(); ++axis) {
    const WindowAxis &small = inner[axis], &large = outer[axis];
    const Dim gap = large.pad_before - small.pad_before;
    if (small.stride != large.stride || (small.size > 1 && small.dilation != large.dilation) || !gap.is_constant() ||
        gap.min() < 0 || !gap.is_multiple_of(large.dilation) || gap.min() / large.dilation + small.size > large.size)
      return std::nullopt;
    taps.push_back(gap.min() / large.dilation);
  }
  return taps;
}

std::optional<ValueId> add_into(Rewriter& r, const Node& outer, const Node& inner) {
  const Conv &large = *outer.as<Conv>(), &small = *inner.as<Conv>();
  if (outer.inputs[0] != inner.inputs[0] || large.groups != small.groups ||
      r[outer.output()].shape != r[inner.output()].shape)
    return std::nullopt;
  const std::optional<std::vector<int64_t>> before = taps_before(small.window, large.window);
  if (!before) return std::nullopt;
  std::vector<Expr> place = {Expr::index(0), Expr::index(1)};
  Expr is_inside = Expr::integer(1, DType::kBool);
  for (int axis = 0; axis < std::ssize(*before); ++axis) {
    const Expr tap = place.emplace_back(Expr::index(axis + 2) - Expr::integer((*before)[axis]));
    is_inside = is_inside & (Expr::integer(0) <= tap) & (tap < Expr::integer(small.window[axis].size));
  }
  const ValueId v = outer.inputs[1], w = inner.inputs[1];
  const Expr own = Expr::input(0, r.dtype(v)), sum = select(is_inside, own + Expr::fetch(1, r.dtype(w), place), own);
  std::vector<ValueId> operands = {outer.inputs[0], r.add(Map{sum}, {v, w}, sum.type(), r.shape(v))};
  for (const Node* conv : {&outer, &inner}) {
    if (conv->bias()) operands.push_back(r.cast(*conv->bias(), sum.type()));
    r.absorb(*conv);
  }
  if (operands.size() == 4)
    operands = {operands[0], operands[1],
                r.elementwise({operands[2], operands[3]}, [](auto b) { return b[0] + b[1]; })};
  return r.add(large, operands, r.dtype(outer.output()), r.shape(outer.output()));
}

std::optional<ValueId> add_terms(Rewriter& r, const Node& node, const Precisions& precisions) {
  if (!node.as<Map>() || mentions(node.as<Map>()->expr, Expr::Kind::kFetch)) return std::nullopt;
  const std::vector<TapeStep> tape = to_tape(node.as<Map>()->expr);
  for (const TapeStep& step : tape) {
    if (!is_apply(step.expr, ScalarOp::kAdd)) continue;
    const Node* const first = summed_conv(r, node, tape, step.operands[0]);
    const Node* const second = summed_conv(r, node, tape, step.operands[1]);
    if (!first || !second || precisions.asked_of(first->origins) != precisions.asked_of(second->origins)) continue;
    std::optional<ValueId> both = add_into(r, *first, *second);
    if (!both) both = add_into(r, *second, *first);
    if (!both) continue;
    // Only this addition reads the second term. The first comes to stand for the sum, which may be added to in turn.
    const Expr term = step.expr->operands[0];
    const int gone = step.expr->operands[1]->index;
    const Expr rest = rewrite(node.as<Map>()->expr, [&](const Expr& part) {
      const bool is_sum = is_apply(part, ScalarOp::kAdd) && part->operands[1]->kind == Expr::Kind::kInput &&
                          part->operands[1]->index == gone;
      return is_sum ? term : part;
    });
    std::vector<ValueId> inputs = node.inputs;
    inputs[term->index] = inputs[gone] = *both;
    return r.add(Map{rest}, inputs, r.dtype(node.output()), r.shape(node.output()));
  }
  return std::nullopt;
}

}  // namespace

void add_parallel_convs(Graph& graph, const Precisions& precisions) {
  Rewriter::apply(graph, [&](Rewriter& r, const Node& node) { return add_terms(r, node, precisions); });
}

}  // namespace tenon
