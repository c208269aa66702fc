// f(conv(a, v) + conv(b, w)) -> f(conv(concat(a, b), concat(v, w))), for windows of one pixel and constant weights
//
// A residual block's shortcut then costs no tensor of its own. The kernels that make a and b write them side by side.
// Scaled products join only if their scales agree, as Tenon's quantiser has them do.
#include <algorithm>
#include <cmath>

#include "ir/expr_match.h"
#include "passes/gpu_passes.h"
#include "passes/rewriter.h"
#include "passes/scaled_products.h"

namespace tenon {
namespace {

/// An input that is strided has to be copied, which pays only if the result that it saves would not stay in the cache.
constexpr int64_t kFewestElementsForACopy = int64_t{1} << 23;

bool is_strided(const Node& conv) {
  return std::ranges::any_of(conv.as<Conv>()->window, [](const WindowAxis& axis) { return axis.stride > 1; });
}

/// Whether the kernel that makes `x` is free to write it into a concatenation.
bool can_be_placed(const Rewriter& r, ValueId x) {
  const Node* const producer = r.producer(x);
  return producer != nullptr && !is_view(*producer) && !r.is_output(x) &&
         std::ranges::none_of(r.readers(x), [](const Node* reader) { return reader->as<Concat>() != nullptr; });
}

const Node* pointwise_conv(const Rewriter& r, const Node& map, const Expr& term) {
  if (term->kind != Expr::Kind::kInput) return nullptr;
  const ValueId y = map.inputs[term->index];
  const Node* const conv = r.made_by<Conv>(y);
  if (conv == nullptr || !r.sole_reader(y) || r[y].shape != r[map.output()].shape) return nullptr;
  const auto is_one_pixel = [](const WindowAxis& axis) {
    return axis.size == 1 && axis.pad_before == 0 && axis.pad_after == 0;
  };
  const auto is_known = [&](ValueId id) { return r[id].constant.has_value(); };
  const Dim& channels = r[conv->inputs[0]].shape[1];
  if (conv->as<Conv>()->groups != 1 || !std::ranges::all_of(conv->as<Conv>()->window, is_one_pixel) ||
      !std::all_of(conv->inputs.begin() + 1, conv->inputs.end(), is_known) ||
      !channels.is_multiple_of(conv->is_scaled_product() ? 16 : 8))
    return nullptr;
  if (!is_strided(*conv)) return can_be_placed(r, conv->inputs[0]) ? conv : nullptr;
  const bool pays =
      product(r[y].shape).typical() >= kFewestElementsForACopy && 2 * channels.max() <= r[y].shape[1].max();
  return pays ? conv : nullptr;
}

/// Whether one sum can stand for both of theirs.
bool have_one_scale(const Rewriter& r, const Node& first, const Node& second) {
  if (!first.is_scaled_product() || !second.is_scaled_product())
    return first.is_scaled_product() == second.is_scaled_product();
  // Each is a rounded product of two scales, of which one is a rounded quotient.
  constexpr double kRoundings = 0x1p-21;
  const auto agree = [](double a, double b) { return std::abs(a - b) <= kRoundings * std::abs(a); };
  return (r[first.inputs[0]].shape[1] + r[second.inputs[0]].shape[1]).max() <= kMostScaledDepth &&
         std::ranges::equal(to_doubles(*r[*first.scale()].constant), to_doubles(*r[*second.scale()].constant), agree);
}

ValueId join(Rewriter& r, const Node& first, const Node& second) {
  const Shape shape = r.shape(first.output());
  const DType wide = computed_type(r.dtype(first.output()));
  std::vector<ValueId> inputs, weights, biases;
  for (const Node* conv : {&first, &second}) {
    ValueId x = conv->inputs[0];
    for (int axis = 2; axis < std::ssize(shape); ++axis)
      x = r.slice(x, axis, 0, shape[axis], conv->as<Conv>()->window[axis - 2].stride);
    inputs.push_back(x);
    weights.push_back(conv->is_scaled_product() ? conv->inputs[1] : r.cast(conv->inputs[1], wide));
    if (conv->bias()) biases.push_back(r.cast(*conv->bias(), wide));
    r.absorb(*conv);
  }
  if (biases.size() == 2) biases = {r.elementwise(biases, [](std::span<const Expr> b) { return b[0] + b[1]; })};
  std::vector<ValueId> operands = {r.concat(inputs, 1), r.concat(weights, 1)};
  operands.insert(operands.end(), biases.begin(), biases.end());
  if (first.is_scaled_product()) operands.push_back(*first.scale());
  return r.add(Conv{Window(shape.size() - 2)}, operands, r.dtype(first.output()), shape);
}

std::optional<ValueId> join_terms(Rewriter& r, const Node& node, const Precisions& precisions) {
  if (!node.as<Map>() || node.inputs.size() != 2 || mentions(node.as<Map>()->expr, Expr::Kind::kFetch))
    return std::nullopt;
  const auto is_input = [](const Expr& part) { return part->kind == Expr::Kind::kInput; };
  const std::vector<TapeStep> tape = to_tape(node.as<Map>()->expr);
  const auto takes_input = [&](const TapeStep& step) { return std::ranges::any_of(step.expr->operands, is_input); };
  if (std::ranges::count_if(tape, takes_input) != 1) return std::nullopt;
  const Expr sum = std::ranges::find_if(tape, takes_input)->expr;
  if (sum->kind != Expr::Kind::kApply || sum->op != ScalarOp::kAdd) return std::nullopt;
  const Node *first = pointwise_conv(r, node, sum->operands[0]), *second = pointwise_conv(r, node, sum->operands[1]);
  if (first == nullptr || second == nullptr || first->inputs[0] == second->inputs[0] ||
      r.dtype(first->inputs[0]) != r.dtype(second->inputs[0]) || !have_one_scale(r, *first, *second) ||
      precisions.asked_of(first->origins) != precisions.asked_of(second->origins))
    return std::nullopt;

  const ValueId y = join(r, *first, *second);
  const Expr rest = rewrite(node.as<Map>()->expr, [&](const Expr& part) {
    const bool is_sum = is_apply(part, ScalarOp::kAdd) && std::ranges::all_of(part->operands, is_input) &&
                        part->operands[0]->index != part->operands[1]->index;
    return is_sum ? Expr::input(0, r.dtype(y)) : part;
  });
  return r.add(Map{rest}, {y}, r.dtype(node.output()), r.shape(y));
}

}  // namespace

void join_summed_products(Graph& graph, const Precisions& precisions) {
  Rewriter::apply(graph, [&](Rewriter& r, const Node& node) { return join_terms(r, node, precisions); });
}

}  // namespace tenon
