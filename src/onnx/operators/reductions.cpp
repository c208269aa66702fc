// Operators that combine the elements along some axes.
#include <algorithm>
#include <limits>

#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

/// Keeps the reduced axes, and may give a wider type than it takes.
using Reducer = ValueId (*)(Lowering&, ValueId, const Axes&);

ValueId each(Lowering& n, ValueId x, Expr (*function)(const Expr&)) {
  return n.elementwise({x}, [&](Exprs e) { return function(e[0]); });
}

/// For the reductions that take integers but pass through a root or a logarithm.
ValueId as_real(Lowering& n, ValueId x) { return is_float(n.dtype(x)) ? widen(n, x) : n.cast(x, DType::kF64); }

template <Reduction kReduction>
ValueId plain(Lowering& n, ValueId x, const Axes& axes) {
  return axes.empty() ? x : n.reduce(x, kReduction, axes);
}
constexpr Reducer kSum = plain<Reduction::kSum>;

ValueId l1(Lowering& n, ValueId x, const Axes& axes) { return kSum(n, each(n, x, abs), axes); }
ValueId sum_square(Lowering& n, ValueId x, const Axes& axes) {
  return kSum(n, each(n, widen(n, x), [](const Expr& e) { return e * e; }), axes);
}
ValueId l2(Lowering& n, ValueId x, const Axes& axes) { return each(n, sum_square(n, as_real(n, x), axes), sqrt); }
ValueId log_sum(Lowering& n, ValueId x, const Axes& axes) { return each(n, kSum(n, as_real(n, x), axes), log); }

ValueId log_sum_exp(Lowering& n, ValueId input, const Axes& axes) {
  const ValueId x = as_real(n, input);
  // Taking out the largest element stops overflow; an infinite one would only turn the answer into NaN.
  const ValueId shift = each(n, plain<Reduction::kMax>(n, x, axes), [](const Expr& top) {
    return select(abs(top) < top.like(std::numeric_limits<double>::infinity()), top, top.like(0));
  });
  const ValueId total = kSum(n, n.elementwise({x, shift}, [](Exprs e) { return exp(e[0] - e[1]); }), axes);
  return n.elementwise({total, shift}, [](Exprs e) { return log(e[0]) + e[1]; });
}

template <Reducer kReducer, int kAxesInputSince = 18>
void reduction(Lowering& n) {
  const ValueId x = n.input(0);
  Axes axes;
  for (const int64_t axis : n.integers_moved("axes", kAxesInputSince, 1).value_or(Integers()))
    axes.push_back(to_axis(axis, n.rank(x)));
  std::sort(axes.begin(), axes.end());
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  if (!n.flag("noop_with_empty_axes") && axes.empty()) axes = axis_range(0, n.rank(x));
  const ValueId y = n.cast(kReducer(n, x, axes), n.dtype(x));
  n.set_output(n.flag("keepdims", true) ? y : drop_axes(n, y, axes));
}

template <Reduction kExtreme>
void arg_extreme(Lowering& n) {
  const ValueId x = n.input(0);
  const int axis = to_axis(n.integer("axis", 0), n.rank(x));
  const ValueId y = position_of(n, x, kExtreme, axis, n.flag("select_last_index"));
  n.set_output(n.flag("keepdims", true) ? y : drop_axes(n, y, {axis}));
}

/// Before opset 13, the softmax family treats all the axes from `axis` on as one.
void along_softmax_axis(Lowering& n, const std::function<ValueId(ValueId, int)>& function) {
  const ValueId x = n.input(0);
  const Shape shape = n.shape(x);
  const int axis = to_axis(n.integer("axis", n.opset() < 13 ? 1 : -1), n.rank(x));
  if (n.opset() >= 13) return n.set_output(function(x, axis));
  const ValueId merged = n.reshape(x, joined(sub_shape(shape, 0, axis), {product(sub_shape(shape, axis))}));
  n.set_output(n.reshape(function(merged, axis), shape));
}

template <bool kLog>
void softmax(Lowering& n) {
  along_softmax_axis(n, [&](ValueId x, int axis) { return kLog ? log_softmax(n, x, axis) : n.softmax(x, axis); });
}

void lower_hardmax(Lowering& n) {
  along_softmax_axis(n, [&](ValueId x, int axis) {
    const Expr is_first = equal(Expr::input(0, DType::kI64), Expr::index(axis));
    const ValueId first = position_of(n, x, Reduction::kMax, axis, false);
    return n.map({first}, n.dtype(x), n.shape(x), cast(is_first, n.dtype(x)));
  });
}

template <Reducer kReducer>
void global_pool(Lowering& n) {
  const ValueId x = n.input(0);
  n.set_output(kReducer(n, x, axis_range(2, shape_of_rank(n, x, 2).size())));
}

template <Reduction kReduction>
void cumulative(Lowering& n) {
  const ValueId x = n.input(0);
  const int axis = to_axis(n.known_dim(n.input(1)).constant(), n.rank(x));
  n.set_output(n.scan(x, {axis, kReduction, n.flag("exclusive"), n.flag("reverse")}));
}

/// In log2(length) maps, each of which joins an element with one twice as far back as the last did.
void lower_log_cum_sum_exp(Lowering& n) {
  ValueId x = widen(n, n.input(0));
  const Shape shape = n.shape(x);
  const int axis = to_axis(n.integer("axis", 0), n.rank(x));
  for (uint64_t distance = 1; distance < static_cast<uint64_t>(shape[axis].max()); distance *= 2) {
    std::vector<Expr> position = indices(0, n.rank(x));
    position[axis] = position[axis] - Expr::integer(distance);
    const Expr a = Expr::fetch(0, n.dtype(x), position), b = Expr::input(0, n.dtype(x));
    // Equal infinities have no difference.
    const Expr both = max(a, b) + apply(ScalarOp::kLog1p, exp(select(equal(a, b), a.like(0), -abs(a - b))));
    x = n.map({x}, n.dtype(x), shape, select(is_inside(position[axis], shape[axis]), both, b));
  }
  n.set_output(n.cast(x, n.dtype(n.input(0))));
}

}  // namespace

Operators reduction_operators() {
  static constexpr Operator kRows[] = {
      {"ArgMax", 1, arg_extreme<Reduction::kMax>},
      {"ArgMin", 1, arg_extreme<Reduction::kMin>},
      {"CumProd", 26, cumulative<Reduction::kProduct>},
      {"CumSum", 11, cumulative<Reduction::kSum>},
      {"GlobalAveragePool", 1, global_pool<plain<Reduction::kMean>>},
      {"GlobalMaxPool", 1, global_pool<plain<Reduction::kMax>>},
      {"Hardmax", 1, lower_hardmax},
      {"LogCumSumExp", 29, lower_log_cum_sum_exp},
      {"LogSoftmax", 1, softmax<true>},
      {"ReduceL1", 1, reduction<l1>},
      {"ReduceL2", 1, reduction<l2>},
      {"ReduceLogSum", 1, reduction<log_sum>},
      {"ReduceLogSumExp", 1, reduction<log_sum_exp>},
      {"ReduceMax", 1, reduction<plain<Reduction::kMax>>},
      {"ReduceMean", 1, reduction<plain<Reduction::kMean>>},
      {"ReduceMin", 1, reduction<plain<Reduction::kMin>>},
      {"ReduceProd", 1, reduction<plain<Reduction::kProduct>>},
      {"ReduceSum", 1, reduction<kSum, 13>},
      {"ReduceSumSquare", 1, reduction<sum_square>},
      {"Softmax", 1, softmax<false>},
  };
  return kRows;
}

}  // namespace tenon::onnx
