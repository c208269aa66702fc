#include "onnx/intervals.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace tenon::onnx {
namespace {

Interval hull(const Interval& a, const Interval& b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }
Interval interval_of_size(const Dim& size) {
  return {static_cast<double>(size.min()), static_cast<double>(size.max())};
}

Interval times(const Interval& a, const Interval& b) {
  const auto one = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] =
      std::minmax({one(a.low, b.low), one(a.low, b.high), one(a.high, b.low), one(a.high, b.high)});
  return {low, high};
}

Interval over(const Interval& a, const Interval& b) {
  if (b.low <= 0 && b.high >= 0) return a.low >= 0 && b.low >= 0 ? Interval{.low = 0} : Interval();
  if (std::isinf(b.low) || std::isinf(b.high)) return times(a, {1 / b.high, 1 / b.low});
  const auto [low, high] = std::minmax({a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high});
  return {low, high};
}

/// `x` once it is stored as `type`. Rounding never falls, so the ends round as the elements do.
Interval as_type(Interval x, DType type) {
  if (std::isnan(x.low) || std::isnan(x.high)) x = {};
  if (type == DType::kBool) return {0, 1};
  if (type == DType::kF64) return x;
  if (type == DType::kF32) return {static_cast<float>(x.low), static_cast<float>(x.high)};
  if (is_float(type)) return hull(x, times(x, {0.875, 1.125}));
  x = {std::trunc(x.low), std::trunc(x.high)};
  const Interval all = size_of(type) > 1   ? (is_unsigned(type) ? Interval{.low = 0} : Interval())
                       : is_unsigned(type) ? Interval{0, 255}
                                           : Interval{-128, 127};
  return x.low < all.low || x.high > all.high ? all : x;
}

Interval interval_of_operation(ScalarOp op, const Interval& a, const Interval& b) {
  const double farthest = std::max(-b.low, b.high);
  switch (op) {
    case ScalarOp::kAdd: return {a.low + b.low, a.high + b.high};
    case ScalarOp::kSubtract: return {a.low - b.high, a.high - b.low};
    case ScalarOp::kMultiply: return times(a, b);
    case ScalarOp::kDivide: return over(a, b);
    case ScalarOp::kRemainder: return {a.low >= 0 ? 0 : -farthest, farthest};
    case ScalarOp::kModulo: return hull(b, {0, 0});
    case ScalarOp::kMin: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case ScalarOp::kMax: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case ScalarOp::kNegate: return {-a.high, -a.low};
    case ScalarOp::kAbs: return {std::max({a.low, -a.high, 0.0}), farthest};
    case ScalarOp::kValidIndex: return a;
    case ScalarOp::kFloor: return {std::floor(a.low), std::floor(a.high)};
    case ScalarOp::kCeil: return {std::ceil(a.low), std::ceil(a.high)};
    case ScalarOp::kRound: return {std::nearbyint(a.low), std::nearbyint(a.high)};
    case ScalarOp::kSqrt: return {std::sqrt(std::max(a.low, 0.0)), std::sqrt(std::max(a.high, 0.0))};
    case ScalarOp::kExp: return times({std::exp(a.low), std::exp(a.high)}, {0.999, 1.001});
    case ScalarOp::kSigmoid: return {0, 1};
    case ScalarOp::kTanh:
    case ScalarOp::kErf:
    case ScalarOp::kSin:
    case ScalarOp::kCos: return {-1, 1};
    default: return {};
  }
}

class IntervalFinder {
 public:
  IntervalFinder(const Graph& graph, Folder& folder) : graph_(graph), folder_(folder) {}

  Interval of(ValueId id) {
    if (const auto found = seen_.find(id); found != seen_.end()) return found->second;
    const Value& value = graph_[id];
    const tenon::Node* node = value.constant ? nullptr : folder_.producer(id);
    Interval found;
    if (value.constant) {
      found = of_constant(*value.constant);
    } else if (node != nullptr && depth_ < kMostDepth) {
      ++depth_;
      found = of_node(*node);
      --depth_;
    }
    return seen_[id] = as_type(found, value.dtype);
  }

 private:
  static constexpr int kMostDepth = 128;

  static Interval of_constant(const Tensor& tensor) {
    constexpr int64_t kMostRead = 1 << 20;
    if (tensor.count() == 0) return {0, 0};
    if (tensor.count() > kMostRead) return {};
    const auto [low, high] = std::ranges::minmax(to_doubles(tensor));
    return {low, high};
  }

  Interval of_node(const tenon::Node& node) {
    if (node.as<Map>()) return of_map(node);
    if (node.as<Reshape>() || node.as<Transpose>() || node.as<Slice>() || node.as<Concat>()) {
      Interval all = of(node.inputs[0]);
      for (const ValueId part : node.inputs) all = hull(all, of(part));
      return all;
    }
    if (const Softmax* softmax = node.as<Softmax>(); softmax && !softmax->log) return {0, 1};
    if (const Sort* sort = node.as<Sort>())
      return hull({0, 0}, interval_of_size(max(graph_[node.inputs[0]].shape[sort->axis] - 1, 0)));
    if (const Scatter* scatter = node.as<Scatter>(); scatter && !scatter->reduction)
      return hull(of(node.inputs[0]), of(node.inputs[2]));
    if (const Scan* scan = node.as<Scan>())
      return hull({0, 0}, of_total(node, scan->reduction, graph_[node.output()].shape[scan->axis]));
    const Reduce* reduce = node.as<Reduce>();
    if (!reduce) return {};
    Dim count = 1;
    for (const int axis : reduce->axes) count = count * graph_[node.inputs[0]].shape[axis];
    return of_total(node, reduce->reduction, count);
  }

  Interval of_total(const tenon::Node& node, Reduction reduction, const Dim& count) {
    if (reduction == Reduction::kProduct) return {};
    const Interval each = of(node.inputs[0]);
    if (reduction == Reduction::kMin || reduction == Reduction::kMax) return each;
    const Interval total = reduction == Reduction::kSum ? times(each, interval_of_size(count)) : each;
    // Floats may be summed in any order.
    return is_float(graph_[node.output()].dtype) ? times(total, {0.9999, 1.0001}) : total;
  }

  Interval of_map(const tenon::Node& node) {
    std::vector<Interval> known;
    const auto of_step = [&](const TapeStep& step) -> Interval {
      const Expr::Data& part = *step.expr;
      switch (part.kind) {
        case Expr::Kind::kInput: return of(node.inputs[part.index]);
        case Expr::Kind::kFetch: {
          const ValueId source = node.inputs[part.index];
          return product(graph_[source].shape).min() > 0 ? of(source) : hull(of(source), {0, 0});
        }
        case Expr::Kind::kIndex:
          return hull({0, 0}, interval_of_size(max(graph_[node.output()].shape[part.index] - 1, 0)));
        case Expr::Kind::kSize: return interval_of_size(part.size);
        case Expr::Kind::kConstant:
          return is_float(part.type) ? Interval{part.real, part.real} : interval_of_size(part.integer);
        case Expr::Kind::kCast: return as_type(known[step.operands[0]], part.cast_to);
        case Expr::Kind::kSelect: return hull(known[step.operands[1]], known[step.operands[2]]);
        case Expr::Kind::kApply:
          return interval_of_operation(part.op, known[step.operands.front()], known[step.operands.back()]);
      }
      return {};
    };
    for (const TapeStep& step : to_tape(node.as<Map>()->expr))
      known.push_back(as_type(of_step(step), step.expr.type()));
    return known.back();
  }

  const Graph& graph_;
  Folder& folder_;
  std::map<ValueId, Interval> seen_;
  int depth_ = 0;
};

}  // namespace

Interval interval_of(const Graph& graph, Folder& folder, ValueId value) {
  return IntervalFinder(graph, folder).of(value);
}

}  // namespace tenon::onnx
