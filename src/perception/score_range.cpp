// Interval arithmetic, back from the scores as far as the last product.
#include "perception/score_range.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/dtype.h"

namespace tenon {
namespace {

struct Bounds {
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
  bool is_rescaled = false;  ///< Probabilities times one number, as percentages are.
};

constexpr Bounds kProbability = {0, 1};

bool bounds_probabilities(Bounds bounds) {
  constexpr double kSlack = 0.01;  // A step of 8 bits is less.
  return bounds.is_rescaled || (bounds.low >= -kSlack && bounds.high <= 1 + kSlack);
}

/// The least that hold all of `values`. NaN, as from opposite infinities, could be anything.
Bounds bounds_around(const std::vector<double>& values) {
  if (values.empty() || std::ranges::any_of(values, [](double value) { return std::isnan(value); })) return {};
  return {std::ranges::min(values), std::ranges::max(values)};
}

Bounds either(Bounds a, Bounds b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high), a.is_rescaled && b.is_rescaled};
}

Bounds product_bounds(Bounds a, Bounds b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto rescales = [](Bounds factor, Bounds other) {
    return factor.low == factor.high && factor.low > 0 && bounds_probabilities(other);
  };
  Bounds bounds =
      bounds_around({times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  bounds.is_rescaled = rescales(a, b) || rescales(b, a);
  return bounds;
}

Bounds applied_bounds(ScalarOp op, Bounds a, Bounds b) {
  const auto rising = [&](auto function) { return bounds_around({function(a.low), function(a.high)}); };
  switch (op) {
    case ScalarOp::kAdd: return bounds_around({a.low + b.low, a.high + b.high});
    case ScalarOp::kSubtract: return bounds_around({a.low - b.high, a.high - b.low});
    case ScalarOp::kMultiply: return product_bounds(a, b);
    case ScalarOp::kDivide: return b.low > 0 ? product_bounds(a, {1 / b.high, 1 / b.low}) : Bounds();
    case ScalarOp::kMin: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case ScalarOp::kMax: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case ScalarOp::kNegate: return {-a.high, -a.low};
    case ScalarOp::kExp: return rising([](double x) { return std::exp(x); });
    case ScalarOp::kLog: return rising([](double x) { return std::log(x); });
    case ScalarOp::kSqrt: return rising([](double x) { return std::sqrt(x); });
    case ScalarOp::kTanh: return rising([](double x) { return std::tanh(x); });
    case ScalarOp::kSigmoid: return rising([](double x) { return 1 / (1 + std::exp(-x)); });
    case ScalarOp::kRound: return rising([](double x) { return std::nearbyint(x); });
    default: return info_of(op).gives_bool ? kProbability : Bounds();
  }
}

class BoundsFinder {
 public:
  explicit BoundsFinder(const Graph& graph) : graph_(graph), uses_(graph) {}

  Bounds of(ValueId id, int depth = 0) {
    constexpr int kDeepest = 64;
    if (const auto found = known_.find(id); found != known_.end()) return found->second;
    Bounds bounds;
    if (graph_[id].constant) bounds = bounds_around(to_doubles(*graph_[id].constant));
    if (producer(id) != nullptr && depth < kDeepest) bounds = of(*producer(id), id, depth + 1);
    return known_[id] = bounds;
  }

 private:
  const Node* producer(ValueId id) const {
    return uses_.producer[id] < 0 ? nullptr : &graph_.nodes[uses_.producer[id]];
  }

  ValueId before_reshapes(ValueId id) const {
    while (producer(id) != nullptr && producer(id)->as<Reshape>() != nullptr) id = producer(id)->inputs[0];
    return id;
  }

  Bounds of(const Node& node, ValueId output, int depth) {
    if (const auto* softmax = node.as<Softmax>()) return softmax->log ? Bounds{-HUGE_VAL, 0} : kProbability;
    if (const auto* map = node.as<Map>()) return of_map(node, map->expr, depth);
    if (const auto* branch = node.as<If>()) {
      const auto place = std::ranges::find(node.outputs, output) - node.outputs.begin();
      const auto within = [&](const Graph& body) { return BoundsFinder(body).of(body.outputs[place].value, depth); };
      return either(within(*branch->if_true), within(*branch->if_false));
    }
    // Probabilities times a constant matrix, which gathers classes into groups, lie among its entries.
    if (node.as<MatMul>() != nullptr && !node.bias() && graph_[node.inputs[1]].constant) {
      const Node* first = producer(before_reshapes(node.inputs[0]));
      if (first != nullptr && first->as<Softmax>() != nullptr && !first->as<Softmax>()->log)
        return of(node.inputs[1], depth);
    }
    const auto* reduce = node.as<Reduce>();
    if (reduce != nullptr && reduce->reduction == Reduction::kSum) {
      double terms = 1;
      for (const int axis : reduce->axes) terms *= static_cast<double>(graph_[node.inputs[0]].shape[axis].max());
      return product_bounds(of(node.inputs[0], depth), {1, terms});
    }
    const auto* pool = node.as<Pool>();
    const bool picks_or_averages = node.as<Reshape>() || node.as<Transpose>() || node.as<Slice>() ||
                                   node.as<Concat>() ||
                                   (reduce != nullptr && reduce->reduction != Reduction::kProduct) ||
                                   (pool != nullptr && pool->reduction != Reduction::kSum);
    if (!picks_or_averages) return {};
    Bounds bounds = of(node.inputs[0], depth);
    for (const ValueId input : node.inputs) bounds = either(bounds, of(input, depth));
    return bounds;
  }

  /// A part of a Map's expression or, with no `expr`, a value that no Map makes.
  struct Term {
    const Node* map = nullptr;
    const Expr::Data* expr = nullptr;
    ValueId value = -1;

    bool applies(ScalarOp op) const { return expr != nullptr && expr->kind == Expr::Kind::kApply && expr->op == op; }
  };

  Term term_of(ValueId id) const {
    const Node* node = producer(id = before_reshapes(id));
    return node != nullptr && node->as<Map>() != nullptr ? term_of(*node, node->as<Map>()->expr) : Term{.value = id};
  }

  /// Looks through what changes no number: reshapes, broadcasts, and casts to floats.
  Term term_of(const Node& map, const Expr& expr) const {
    Term term = {&map, &*expr};
    while (true) {
      const Expr::Data& part = *term.expr;
      if (part.kind == Expr::Kind::kCast && is_float(part.cast_to)) {
        term.expr = &*part.operands[0];
        continue;
      }
      if (part.kind != Expr::Kind::kInput) return term;
      const ValueId id = before_reshapes(term.map->inputs[part.index]);
      if (producer(id) == nullptr || producer(id)->as<Map>() == nullptr) return {.value = id};
      term = {producer(id), &*producer(id)->as<Map>()->expr};
    }
  }

  Term operand_of(const Term& term, size_t place) const { return term_of(*term.map, term.expr->operands[place]); }

  /// Two nodes may spell out the same, as Exp(x) above and below the line.
  bool is_same(const Term& a, const Term& b, int levels = 4) const {
    if (a.map == b.map && a.expr == b.expr && a.value == b.value) return true;
    if (levels == 0 || a.expr == nullptr || !a.applies(a.expr->op) || !b.applies(a.expr->op)) return false;
    for (size_t place = 0; place < a.expr->operands.size(); ++place)
      if (!is_same(operand_of(a, place), operand_of(b, place), levels - 1)) return false;
    return true;
  }

  /// What is summed, if the term is a sum.
  std::optional<Term> summand_of(const Term& term) const {
    const Node* sum = term.expr == nullptr ? producer(term.value) : nullptr;
    if (sum == nullptr || sum->as<Reduce>() == nullptr || sum->as<Reduce>()->reduction != Reduction::kSum) return {};
    return term_of(sum->inputs[0]);
  }

  bool is_at_least_zero(const Term& term) const {
    if (term.expr != nullptr) return term.expr->kind == Expr::Kind::kConstant && term.expr->real >= 0;
    return graph_[term.value].constant && bounds_around(to_doubles(*graph_[term.value].constant)).low >= 0;
  }

  /// sum(part) or sum(|part|), perhaps kept from zero by an epsilon. That is how a softmax is written out.
  bool is_sum_of(const Term& whole, const Term& part, int levels = 2) const {
    if (levels > 0 && (whole.applies(ScalarOp::kAdd) || whole.applies(ScalarOp::kMax))) {
      const Term a = operand_of(whole, 0), b = operand_of(whole, 1);
      return (is_sum_of(a, part, levels - 1) && is_at_least_zero(b)) ||
             (is_sum_of(b, part, levels - 1) && is_at_least_zero(a));
    }
    const std::optional<Term> each = summand_of(whole);
    return each && (is_same(*each, part) || (each->applies(ScalarOp::kAbs) && is_same(operand_of(*each, 0), part)));
  }

  /// The x of log(sum(exp(x))).
  std::optional<Term> exponent_in_log_sum(const Term& term) const {
    const std::optional<Term> each = term.applies(ScalarOp::kLog) ? summand_of(operand_of(term, 0)) : std::nullopt;
    return each && each->applies(ScalarOp::kExp) ? std::optional(operand_of(*each, 0)) : std::nullopt;
  }

  /// log(sum(exp(x))), or log(sum(exp(x - shift))) + shift.
  bool is_log_sum_of(const Term& whole, const Term& x) const {
    if (const std::optional<Term> exponent = exponent_in_log_sum(whole)) return is_same(*exponent, x);
    return whole.applies(ScalarOp::kAdd) && std::ranges::any_of(std::array<size_t, 2>{0, 1}, [&](size_t place) {
             const std::optional<Term> exponent = exponent_in_log_sum(operand_of(whole, place));
             return exponent && exponent->applies(ScalarOp::kSubtract) && is_same(operand_of(*exponent, 0), x) &&
                    is_same(operand_of(*exponent, 1), operand_of(whole, 1 - place));
           });
  }

  /// Intervals alone do not see that both operands come of the same numbers.
  Bounds of_applied(const Term& term, Bounds a, Bounds b) const {
    if (term.applies(ScalarOp::kDivide) && a.low >= 0 && is_sum_of(operand_of(term, 1), operand_of(term, 0)))
      return kProbability;
    if (term.applies(ScalarOp::kSubtract) && is_log_sum_of(operand_of(term, 1), operand_of(term, 0)))
      return {-HUGE_VAL, 0};
    return applied_bounds(term.expr->op, a, b);
  }

  /// x == 0 ? x : y, which guards a division.
  bool selects_zero(const Term& select) const {
    const Term test = operand_of(select, 0);
    if (!test.applies(ScalarOp::kEqual) || !is_same(operand_of(test, 0), operand_of(select, 1))) return false;
    const Expr& zero = test.expr->operands[1];
    return zero->kind == Expr::Kind::kConstant && is_float(zero->type) && zero->real == 0;
  }

  Bounds of_map(const Node& node, const Expr& expr, int depth) {
    std::vector<Bounds> steps;
    for (const TapeStep& step : to_tape(expr)) {
      const Expr::Data& part = *step.expr;
      const auto operand = [&](size_t place) {
        return steps[step.operands[std::min(place, step.operands.size() - 1)]];
      };
      Bounds bounds;
      if (part.kind == Expr::Kind::kInput || part.kind == Expr::Kind::kFetch)
        bounds = of(node.inputs[part.index], depth);
      if (part.kind == Expr::Kind::kConstant)
        bounds = bounds_around({is_float(part.type) ? part.real : static_cast<double>(part.integer)});
      if (part.kind == Expr::Kind::kCast) bounds = operand(0);
      if (part.kind == Expr::Kind::kSelect)
        bounds = either(selects_zero({&node, &part}) ? Bounds{0, 0} : operand(1), operand(2));
      if (part.kind == Expr::Kind::kApply) bounds = of_applied({&node, &part}, operand(0), operand(1));
      steps.push_back(bounds);
    }
    return steps.back();
  }

  const Graph& graph_;
  Uses uses_;
  std::map<ValueId, Bounds> known_;
};

}  // namespace

bool gives_probabilities(const Graph& graph, ValueId scores) {
  return bounds_probabilities(BoundsFinder(graph).of(scores));
}

}  // namespace tenon
