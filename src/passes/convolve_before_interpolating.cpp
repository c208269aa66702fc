// conv 1x1(concat(interpolate(a), b), [v, w]) -> conv 1x1(b, w) + interpolate(conv 1x1(a, v))
//
// One mixes pixels and the other channels, so either may come first. A segmenter's head then multiplies each level at
// its own size, and one map adds up all the interpolations.
#include <algorithm>

#include "ir/expr_match.h"
#include "passes/gpu_passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

/// A smaller image saves less than another launch costs.
constexpr int64_t kFewestInterpolatedElements = int64_t{1} << 20;
constexpr size_t kMostInterpolations = 4;

/// What a part of an expression is to the map's input.
enum class Dependence : uint8_t { kWeight, kChannel, kWeightedSum, kOther };

Dependence dependence_of(std::span<const TapeStep> tape, std::span<const Dependence> terms, const TapeStep& step) {
  const Expr& expr = step.expr;
  const auto is = [&](int operand, Dependence term) { return terms[step.operands[operand]] == term; };
  const auto weights =
      std::ranges::count_if(step.operands, [&](int operand) { return terms[operand] == Dependence::kWeight; });
  if (expr->kind == Expr::Kind::kIndex && expr->index == 1) return Dependence::kChannel;
  if (expr->kind == Expr::Kind::kInput) return Dependence::kOther;
  if (expr->kind == Expr::Kind::kFetch)
    return is(1, Dependence::kChannel) && weights + 1 == std::ssize(step.operands) ? Dependence::kWeightedSum
                                                                                   : Dependence::kOther;
  if (weights == std::ssize(step.operands)) return Dependence::kWeight;
  bool is_linear = false;
  if (is_apply(expr, ScalarOp::kAdd) || is_apply(expr, ScalarOp::kSubtract)) {
    is_linear = is(0, Dependence::kWeightedSum) && is(1, Dependence::kWeightedSum);
  } else if (is_apply(expr, ScalarOp::kMultiply)) {
    is_linear = weights == 1 && (is(0, Dependence::kWeightedSum) || is(1, Dependence::kWeightedSum));
  } else if (expr->kind == Expr::Kind::kSelect && is(0, Dependence::kWeight)) {
    // A tap whose weight is zero gives that weight, so that it passes no infinity on.
    const TapeStep& test = tape[step.operands[0]];
    const bool gives_its_zero = is_apply(test.expr, ScalarOp::kEqual) && test.operands[0] == step.operands[1] &&
                                is_literal(test.expr->operands[1], 0);
    const auto is_term = [&](int operand) {
      return is(operand, Dependence::kWeightedSum) || is_literal(expr->operands[operand], 0);
    };
    is_linear = (gives_its_zero || is_term(1)) && is_term(2);
  }
  return is_linear ? Dependence::kWeightedSum : Dependence::kOther;
}

/// Whether each element is a weighted sum of several of its own channel, with the same weights for every channel.
bool interpolates(const Expr& expr) {
  const std::vector<TapeStep> tape = to_tape(expr);
  std::vector<Dependence> terms;
  terms.reserve(tape.size());
  for (const TapeStep& step : tape) terms.push_back(dependence_of(tape, terms, step));
  return terms.back() == Dependence::kWeightedSum && expr->kind != Expr::Kind::kFetch;
}

const Node* interpolation_worth_moving(const Rewriter& r, ValueId part, const Dim& filters) {
  const Node* const map = r.made_by<Map>(part);
  if (map == nullptr || map->inputs.size() != 1 || !r.sole_reader(part)) return nullptr;
  const Shape small = r.shape(map->inputs[0]), large = r.shape(part);
  const bool pays = small.size() == large.size() && small[1] == large[1] && filters.max() <= large[1].max() &&
                    product(large).typical() >= std::max(kFewestInterpolatedElements, 3 * product(small).typical());
  return pays && r.dtype(map->inputs[0]) == r.dtype(part) && interpolates(map->as<Map>()->expr) ? map : nullptr;
}

std::optional<ValueId> interpolate_afterwards(Rewriter& r, const Node& conv) {
  const Node* const concat = concat_before_pointwise(r, conv);
  if (concat == nullptr || conv.is_scaled_product()) return std::nullopt;
  const Shape shape = r.shape(conv.output());
  const DType dtype = r.dtype(conv.output());
  std::vector<ValueId> kept, kept_weights, levels;
  std::optional<Expr> sum;
  int64_t first = 0;
  for (const ValueId part : concat->inputs) {
    const int64_t channels = r.shape(part)[1].constant();
    const ValueId weights = r.slice(conv.inputs[1], 1, first, channels);
    first += channels;
    const bool may_leave = levels.size() < std::min(kMostInterpolations, concat->inputs.size() - 1);
    const Node* const map = may_leave ? interpolation_worth_moving(r, part, shape[1]) : nullptr;
    if (map == nullptr) {
      kept.push_back(part), kept_weights.push_back(weights);
      continue;
    }
    r.absorb(*map);
    const Expr term = rewrite(map->as<Map>()->expr, [&](const Expr& one) {
      return one->kind == Expr::Kind::kFetch ? Expr::fetch(static_cast<int>(levels.size()), dtype, one->operands) : one;
    });
    sum = sum ? *sum + term : term;
    levels.push_back(r.conv(map->inputs[0], weights, std::nullopt, *conv.as<Conv>()));
  }
  if (!sum) return std::nullopt;
  const ValueId interpolated = r.add(Map{*sum}, levels, dtype, shape);
  std::vector<ValueId> inputs = conv.inputs;
  inputs[0] = r.concat(kept, 1), inputs[1] = r.concat(kept_weights, 1);
  return r.elementwise({r.add(conv.op, inputs, dtype, shape), interpolated}, [](auto v) { return v[0] + v[1]; });
}

}  // namespace

bool convolve_before_interpolating(Graph& graph) { return Rewriter::apply(graph, interpolate_afterwards); }

}  // namespace tenon
