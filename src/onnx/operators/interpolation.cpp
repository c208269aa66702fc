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
      term = cast(term, weight->type()) * *weight;
      // An element with no weight is no part of the result, even if it is infinite.
      if (!tap.is_never_zero) term = select(equal(*weight, weight->like(0)), *weight, term);
    }
    if (tap.exists) term = select(*tap.exists, term, term.like(0));
    sum = sum ? *sum + term : term;
  }
  return *sum;
}

/// The last element that is not past `at`. The bounds let a kernel count in 32 bits, and float32 cannot tell one
/// element from the next long before them.
Expr element_before(const Expr& at) {
  const Expr whole = floor(at);
  return cast(at.type() == DType::kF32 ? min(max(whole, at.like(-0x1p30)), at.like(0x1p30)) : whole, DType::kI64);
}

}  // namespace

DType weight_type(DType dtype) {
  return dtype == DType::kF64 || (is_integer(dtype) && size_of(dtype) > 2) ? DType::kF64 : DType::kF32;
}

Expr real_size(const Dim& size, const Expr& like) {
  return size.is_constant() ? like.like(static_cast<double>(size.constant())) : cast(Expr::size(size), like.type());
}

Taps linear_taps(const Expr& at) {
  const Expr left = element_before(at), share = at - floor(at);
  // The share is below 1, though just below a whole number it can round to that.
  return {{.index = left, .weight = max(at.like(1) - share, at.like(0x1p-60)), .is_never_zero = true},
          {left + left.like(1), share}};
}

Expr cubic_weight(const Expr& offset, double a) {
  const Expr x = abs(offset), one = x.like(1);
  const Expr inner = (x.like(a + 2) * x - x.like(a + 3)) * x * x + one;
  const Expr outer = x.like(a) * (x - one) * (x - x.like(2)) * (x - x.like(2));
  return select(x <= one, inner, select(x < x.like(2), outer, x.like(0)));
}

Taps cubic_taps(const Expr& at, double a) {
  const Expr left = element_before(at), share = at - floor(at);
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
