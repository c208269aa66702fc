// Interval arithmetic, back from the scores as far as the last product.
#include "perception/score_range.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/dtype.h"

namespace tenon {
namespace {

struct Bounds {
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
};

constexpr Bounds kProbability = {0, 1};

/// The least that hold all of `values`. NaN, as from opposite infinities, could be anything.
Bounds bounds_around(const std::vector<double>& values) {
  if (values.empty() || std::ranges::any_of(values, [](double value) { return std::isnan(value); })) return {};
  return {std::ranges::min(values), std::ranges::max(values)};
}

Bounds either(Bounds a, Bounds b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

Bounds product_bounds(Bounds a, Bounds b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  return bounds_around({times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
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

  /// x / sum(x), which is how a softmax is written out.
  bool is_share_of_sum(const Node& node, const Expr& quotient) const {
    const Expr &part = quotient->operands[0], &whole = quotient->operands[1];
    if (part->kind != Expr::Kind::kInput || whole->kind != Expr::Kind::kInput) return false;
    const Node* sum = producer(before_reshapes(node.inputs[whole->index]));
    return sum != nullptr && sum->as<Reduce>() != nullptr && sum->as<Reduce>()->reduction == Reduction::kSum &&
           before_reshapes(sum->inputs[0]) == before_reshapes(node.inputs[part->index]);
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
      if (part.kind == Expr::Kind::kSelect) bounds = either(operand(1), operand(2));
      if (part.kind == Expr::Kind::kApply) {
        const bool is_share = part.op == ScalarOp::kDivide && operand(0).low >= 0 && is_share_of_sum(node, step.expr);
        bounds = is_share ? kProbability : applied_bounds(part.op, operand(0), operand(1));
      }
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
  constexpr double kSlack = 0.01;  // A step of 8 bits is less.
  const Bounds bounds = BoundsFinder(graph).of(scores);
  return bounds.low >= -kSlack && bounds.high <= 1 + kSlack;
}

}  // namespace tenon
