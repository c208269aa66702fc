#include "onnx/operators/interpolation.h"

namespace tenon::onnx {
namespace {

Expr sum_over_taps(DType stored, const std::vector<Taps>& axes, std::vector<Expr>& position) {
  if (position.size() == axes.size()) return Expr::fetch(0, stored, position);
  std::optional<Expr> sum;
  for (const Tap& tap : axes[position.size()]) {
    position.push_back(tap.index);
    Expr term = sum_over_taps(stored, axes, position);
    position.pop_back();
    if (const std::optional<Expr>& weight = tap.weight) {
      // An element with no weight is no part of the result, even if it is infinite.
      term = select(equal(*weight, weight->like(0)), *weight, cast(term, weight->type()) * *weight);
    }
    if (tap.exists) term = select(*tap.exists, term, term.like(0));
    sum = sum ? *sum + term : term;
  }
  return *sum;
}

}  // namespace

DType weight_type(DType dtype) {
  return dtype == DType::kF64 || (is_integer(dtype) && size_of(dtype) > 2) ? DType::kF64 : DType::kF32;
}

Expr real_size(const Dim& size, const Expr& like) {
  return size.is_constant() ? like.like(static_cast<double>(size.constant())) : cast(Expr::size(size), like.type());
}

Taps linear_taps(const Expr& at) {
  const Expr left = cast(floor(at), DType::kI64), share = at - floor(at);
  return {{left, at.like(1) - share}, {left + left.like(1), share}};
}

Expr cubic_weight(const Expr& offset, double a) {
  const Expr x = abs(offset), one = x.like(1);
  const Expr inner = (x.like(a + 2) * x - x.like(a + 3)) * x * x + one;
  const Expr outer = x.like(a) * (x - one) * (x - x.like(2)) * (x - x.like(2));
  return select(x <= one, inner, select(x < x.like(2), outer, x.like(0)));
}

Taps cubic_taps(const Expr& at, double a) {
  const Expr left = cast(floor(at), DType::kI64), share = at - floor(at);
  Taps taps;
  for (int step = -1; step <= 2; ++step)
    taps.push_back({left + left.like(step), cubic_weight(at.like(step) - share, a)});
  return taps;
}

std::vector<Taps> own_position(int first, int end) {
  std::vector<Taps> axes;
  for (const Expr& index : indices(first, end)) axes.push_back({{index}});
  return axes;
}

Expr interpolate(DType stored, const std::vector<Taps>& axes) {
  std::vector<Expr> position;
  return sum_over_taps(stored, axes, position);
}

}  // namespace tenon::onnx
