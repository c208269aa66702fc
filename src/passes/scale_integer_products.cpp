// product(x - zero, w) in wide integers -> product(x, w - shift) + shift * product(x, 1) - zero * sum(w)
//
// This is how MatMulInteger, ConvInteger and the QLinear operators arrive. The new products are scaled ones, which have
// 8-bit operands, and `zero` may be known only in a run. A channel's shift is what brings its weights into int8.
#include <algorithm>

#include "base/arithmetic.h"
#include "base/tensor.h"
#include "ir/expr_match.h"
#include "ir/host_steps.h"
#include "passes/edge_terms.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

/// Float32 holds every whole number up to the first, and int32 every sum of as many products as the second.
constexpr int64_t kLargestExactSum = int64_t{1} << 24, kMostIntegerTerms = 32768;

struct CentredSteps {
  ValueId steps = 0;
  std::optional<ValueId> zero;
};

std::optional<CentredSteps> centred_steps(const Rewriter& r, ValueId id) {
  const Node* map = r.made_by<Map>(id);
  if (map == nullptr) return std::nullopt;
  const auto byte_in = [&](const Expr& part) -> std::optional<ValueId> {
    if (part->kind != Expr::Kind::kCast || part->operands[0]->kind != Expr::Kind::kInput) return std::nullopt;
    const ValueId input = map->inputs[part->operands[0]->index];
    return is_integer(r.dtype(input)) && size_of(r.dtype(input)) == 1 ? std::optional(input) : std::nullopt;
  };
  const Expr& expr = map->as<Map>()->expr;
  const bool subtracts = is_apply(expr, ScalarOp::kSubtract);
  const std::optional<ValueId> steps = byte_in(subtracts ? expr->operands[0] : expr);
  const std::optional<ValueId> zero = subtracts ? byte_in(expr->operands[1]) : std::nullopt;
  if (!steps || r[*steps].shape != r[id].shape || (subtracts && (!zero || product(r[*zero].shape) != 1)))
    return std::nullopt;
  return CentredSteps{*steps, zero};
}

bool is_integer_product(const Rewriter& r, const Node& node) {
  const DType dtype = r.dtype(node.output());
  return ((node.as<MatMul>() && dtype == DType::kI32) || (node.as<Conv>() && dtype == DType::kF64)) && !node.bias() &&
         centred_steps(r, node.inputs[0]);
}

const Node* cast_before(const Rewriter& r, const Node& node) {
  const auto* map = node.as<Map>();
  if (map == nullptr || map->expr->kind != Expr::Kind::kCast || map->expr->operands[0]->kind != Expr::Kind::kInput ||
      (map->expr->cast_to != DType::kI32 && map->expr->cast_to != DType::kF32) || !r.sole_reader(node.inputs[0]) ||
      r[node.inputs[0]].shape != r[node.output()].shape)
    return nullptr;
  return r.producer(node.inputs[0]);
}

/// Whether the sums go on to floats or to 8 bits, so that a rounding in their last place is no loss.
bool is_rounded_anyway(const Rewriter& r, ValueId id) {
  for (int maps = 0; maps < 3 && r.dtype(id) == DType::kI32; ++maps) {
    const Node* reader = r.sole_reader(id);
    if (reader == nullptr || !reader->as<Map>()) return false;
    const Expr& expr = reader->as<Map>()->expr;
    const auto is_float_step = [](const TapeStep& step) { return step.expr.type() == DType::kF32; };
    if (!is_apply(expr, ScalarOp::kAdd) && std::ranges::none_of(to_tape(expr), is_float_step)) return false;
    id = reader->output();
  }
  return r.dtype(id) == DType::kF32 || size_of(r.dtype(id)) == 1;
}

struct ShiftedWeights {
  Tensor steps;
  std::vector<double> shifts, sums;  ///< By channel. The sums are of the weights as given.
  double largest_term = 0;           ///< Of all that is added up on the way to a result.
};

std::optional<ShiftedWeights> shifted_weights(const Tensor& given, bool channels_first) {
  const Tensor wide = convert(given, DType::kF32);
  const auto all = wide.elements<float>();
  const int64_t channels = channels_first ? given.shape().front() : given.shape().back(),
                depth = given.count() / channels;
  const auto channel_of = [&](int64_t i) { return channels_first ? i / depth : i % channels; };
  std::vector<double> least(channels), most(channels), sizes(channels);
  ShiftedWeights weights = {Tensor(DType::kI8, given.shape()), least, least};
  for (int64_t i = 0; i < given.count(); ++i) {
    if (all[i] != std::floor(all[i])) return std::nullopt;
    const int64_t channel = channel_of(i);
    least[channel] = std::min<double>(least[channel], all[i]), most[channel] = std::max<double>(most[channel], all[i]);
  }
  for (int64_t channel = 0; channel < channels; ++channel) {
    if (most[channel] - least[channel] > 255 || depth > kMostIntegerTerms) return std::nullopt;
    weights.shifts[channel] = std::max(most[channel] - 127, 0.0) + std::min(least[channel] + 128, 0.0);
  }
  int8_t* const steps = weights.steps.elements<int8_t>().data();
  for (int64_t i = 0; i < given.count(); ++i) {
    const int64_t channel = channel_of(i);
    steps[i] = static_cast<int8_t>(all[i] - weights.shifts[channel]);
    weights.sums[channel] += all[i], sizes[channel] += std::abs(steps[i]) + std::abs(weights.shifts[channel]);
  }
  weights.largest_term = 255 * std::ranges::max(sizes);
  return weights;
}

/// The product's sums in float32.
ValueId sums_in_floats(Rewriter& r, const Node& node, const ShiftedWeights& weights) {
  const CentredSteps x = centred_steps(r, node.inputs[0]).value();
  const Shape shape = r.shape(node.output());
  const int rank = static_cast<int>(shape.size()), axis = node.as<Conv>() ? 1 : rank - 1;
  const auto unscaled = [&](const Tensor& steps, int64_t channels) {
    Shape own = shape;
    own[axis] = channels;
    const Tensor ones = tensor_from_doubles(DType::kF32, {channels}, std::vector<double>(channels, 1));
    return r.add(node.op, {x.steps, r.constant(steps), r.constant(Tensor(DType::kF32, {channels})), r.constant(ones)},
                 DType::kF32, own);
  };
  std::vector<ValueId> inputs;
  const auto term = [&](ValueId id) {
    inputs.push_back(id);
    return cast(Expr::input(static_cast<int>(inputs.size()) - 1, r.dtype(id)), DType::kF32);
  };
  const auto by_channel = [&](const std::vector<double>& values) {
    std::vector<int64_t> sizes(rank, 1);
    sizes[axis] = std::ssize(values);
    return term(r.constant(tensor_from_doubles(DType::kF32, sizes, values)));
  };

  Expr sum = term(unscaled(weights.steps, std::ssize(weights.sums)));
  if (std::ranges::count(weights.shifts, 0) != std::ssize(weights.shifts)) {
    std::vector<int64_t> sizes = weights.steps.shape();
    (node.as<Conv>() ? sizes.front() : sizes.back()) = 1;
    const Expr of_input =
        term(unscaled(tensor_from_doubles(DType::kI8, sizes, std::vector<double>(element_count(sizes), 1)), 1));
    sum = sum + by_channel(weights.shifts) * of_input;
  }
  if (x.zero) {
    Expr charged = by_channel(weights.sums);
    if (edge_kinds(node) > 1) {
      const Window& window = node.as<Conv>()->window;
      inputs.push_back(
          r.constant(edge_terms(window, *r[node.inputs[1]].constant, std::vector<double>(weights.sums.size(), 1))));
      charged = charged -
                Expr::fetch(static_cast<int>(inputs.size()) - 1, DType::kF32, edge_position(window, r.shape(x.steps)));
    }
    sum = sum - term(r.reshape(*x.zero, Shape(rank, 1))) * charged;
  }
  return r.add(Map{sum}, inputs, DType::kF32, shape);
}

/// The node is a product, or the last of the casts after one.
std::optional<ValueId> scale_integer_product(Rewriter& r, const Node& node) {
  const Node* reader = r.sole_reader(node.output());
  if ((reader != nullptr && r.dtype(node.output()) != DType::kF32 && cast_before(r, *reader) == &node) ||
      r.dtype(node.output()) == DType::kF64)
    return std::nullopt;
  const Node* integers = &node;
  for (int casts = 0; casts < 2 && integers != nullptr && integers->as<Map>(); ++casts)
    integers = cast_before(r, *integers);
  if (integers == nullptr || !is_integer_product(r, *integers) || !r[integers->inputs[1]].constant) return std::nullopt;
  const Tensor given = *r[integers->inputs[1]].constant;
  const auto* conv = integers->as<Conv>();
  if (given.count() == 0 || (conv == nullptr && given.count() != given.shape().back() * given.shape().end()[-2]) ||
      (conv != nullptr && edge_kinds(*integers) * given.shape().front() > kMostEdgeTerms))
    return std::nullopt;
  const std::optional<ShiftedWeights> weights = shifted_weights(given, conv != nullptr);
  if (!weights || (weights->largest_term > kLargestExactSum && !is_rounded_anyway(r, node.output())) ||
      (conv != nullptr && conv->groups > 1 && std::ranges::count(weights->shifts, 0) != std::ssize(weights->shifts)))
    return std::nullopt;
  r.absorb(*integers);
  return r.cast(sums_in_floats(r, *integers, *weights), r.dtype(node.output()));
}

}  // namespace

void scale_integer_products(Graph& graph) {
  if (has_host_steps(graph)) return for_each_stretch(graph, scale_integer_products);
  const auto is_wide = [&](const Node& node) {
    return (node.as<MatMul>() || node.as<Conv>()) && computed_type(graph[node.output()].dtype) != DType::kF32;
  };
  if (std::ranges::none_of(graph.nodes, is_wide)) return;
  fold_constants(graph);
  Rewriter::apply(graph, scale_integer_product);
}

}  // namespace tenon
