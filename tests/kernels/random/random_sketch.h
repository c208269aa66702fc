// What random networks are drawn with. Their weights are a few ones among zeros, and their activations are clipped, so
// every tensor holds small multiples of a half. Those are exact in every type, however deep the network, and a kernel
// that takes one wrong term is off by far more than any rounding. Only a network's last layer may round.
#pragma once

#include "ir/quantization.h"
#include "kernels/sketch.h"
#include "support/dice.h"

namespace tenon::testing {

struct RandomSketch : Sketch {
  Precision precision;
  bool is_large;
  Dice dice;

  RandomSketch(Graph& graph, DType dtype, Precision precision, bool is_large, uint64_t seed)
      : Sketch(graph, dtype), precision(precision), is_large(is_large), dice(seed) {}

  /// Whether the outputs are no finer than the inner tensors, so that their tolerance covers a layer that rounds.
  bool may_round() const { return dtype != DType::kF32 || precision == Precision::kTf32; }
  int64_t size_of_axis(ValueId x, int axis) { return shape_of(x)[axis].constant(); }

  /// Half of the networks have oddities: near misses of the patterns that passes and chains look for.
  bool oddity(int one_in) { return is_odd_ && dice.one_in(one_in); }

  /// Now and then an open size, of which this is the typical value.
  Dim size(const std::string& name, int64_t typical, int64_t least = 1) {
    return dice.one_in(4) ? symbol(name, least, typical, typical + dice.between(1, 9)) : Dim(typical);
  }

  ValueId steps(const std::vector<int64_t>& shape, int low, int high, float unit) {
    return constant(exact_values(dtype, shape, dice.seed(), unit, low, high));
  }

  /// Each index of `axis`, the first or the last, has up to six weights that are 1 or -1.
  ValueId sparse_weights(const std::vector<int64_t>& shape, int axis) {
    Tensor codes(DType::kI8, shape);
    const int64_t filters = shape[axis], depth = codes.count() / filters;
    for (int64_t i = 0; i < 6 * filters; ++i) {
      const int64_t filter = i % filters, term = dice.below(depth);
      codes.elements<int8_t>()[axis == 0 ? filter * depth + term : term * filters + filter] =
          dice.pick<int8_t>({1, -1});
    }
    if (precision != Precision::kInt8 || oddity(15)) return constant(convert(convert(codes, DType::kF32), dtype));
    return from_codes(constant(codes), 1, 0);
  }

  std::optional<ValueId> some_bias(int64_t count) {
    return dice.one_in(5) ? std::nullopt : std::optional(steps({count}, -2, 2, 0.5F));
  }

  /// Within [-2, 2], but for one tensor of a network at most. In INT8, it then passes through 8 bits.
  ValueId activated(ValueId x) {
    if (oddity(8)) x = plus(x, something_beside(x));
    if (oddity(25)) x = viewed(x);
    if (oddity(25)) out(x);
    if (!oddity(12) || std::exchange(has_unclipped_, true)) {
      const double low = dice.pick({0.0, 0.0, -2.0}), high = dice.pick({1.5, 2.0});
      x = elementwise({x}, [&](auto v) { return min(max(v[0], v[0].like(low)), v[0].like(high)); });
      clipped_.push_back(x = requantized(x));
    }
    return oddity(15) ? viewed(x) : x;
  }

  ValueId requantized(ValueId x) {
    if (precision != Precision::kInt8 || oddity(12)) return x;
    const DType codes = dice.pick({DType::kI8, DType::kI8, DType::kU8});
    const int zero = codes == DType::kU8 ? dice.pick({8, 128}) : dice.pick({0, 0, 0, -100});
    const Expr nearest = quantized(Expr::input(0, dtype), Expr::input(1, dtype), Expr::input(2, codes), dtype, codes);
    return from_codes(add(Map{nearest}, with_grid(x, 0.5, codes, zero), codes, shape_of(x)), 0.5, zero);
  }

  /// 1 where `x` is positive, and else 0: all that is exact of a layer that rounds.
  ValueId sign_of(ValueId x) {
    return elementwise({x}, [](auto v) { return select(v[0].like(0x1p-14) < v[0], v[0].like(1), v[0].like(0)); });
  }

  ValueId times(ValueId a, ValueId b) {
    return elementwise({a, b}, [](auto v) { return v[0] * v[1]; });
  }

  /// Over the last axis, with a scale and a shift. Its epsilon keeps a row of equal values from magnifying a rounding.
  ValueId scaled_norm(ValueId x) {
    const int axis = graph()[x].rank() - 1;
    const std::vector<int64_t> row = {size_of_axis(x, axis)};
    return elementwise({norm(x, {{axis}, 0.25, !dice.one_in(3)}), steps(row, -1, 1, 1), steps(row, -1, 1, 0.5F)},
                       [](auto v) { return v[0] * v[1] + v[2]; });
  }

  /// Now and then an inner tensor is an output too, which a fused kernel must then store.
  ValueId tapped(ValueId x) {
    if (dice.one_in(14)) out(x);
    return x;
  }

 private:
  /// An earlier tensor of x's shape, or a new input that is broadcast to it.
  ValueId something_beside(ValueId x) {
    Shape shape = shape_of(x);
    std::vector<ValueId> same = clipped_;
    std::erase_if(same, [&](ValueId other) { return shape_of(other) != shape; });
    if (!same.empty() && !dice.one_in(3)) return same[dice.below(std::ssize(same))];
    for (Dim& size : shape)
      if (!(size.is_constant() || size.symbol()) || dice.one_in(2)) size = 1;
    return in(shape);
  }

  /// In the same shape: turned round along an axis, rolled along it, or cut out of something longer.
  ValueId viewed(ValueId x) {
    const int axis = dice.below(graph()[x].rank());
    const Dim size = shape_of(x)[axis];
    if (size.min() < 2 || dice.one_in(3)) return slice(x, axis, size - 1, size, -1);
    const int64_t cut = dice.one_in(2) ? size.min() / 2 : dice.between(1, size.min() - 1);
    if (dice.one_in(2)) return concat({slice(x, axis, cut, size - cut), slice(x, axis, 0, cut)}, axis);
    return slice(concat({x, x}, axis), axis, dice.one_in(2) ? cut : 0, size);
  }

  std::vector<ValueId> with_grid(ValueId x, double scale, DType codes, int zero) {
    const std::vector<int64_t> ones(graph()[x].rank(), 1);
    return {x, constant(tensor_from_doubles(dtype, ones, std::vector{scale})),
            constant(tensor_from_doubles(codes, ones, std::vector<double>(1, zero)))};
  }

  ValueId from_codes(ValueId x, double scale, int zero) {
    const DType codes = graph()[x].dtype;
    const Expr real = dequantized(Expr::input(0, codes), Expr::input(1, dtype), Expr::input(2, codes), dtype);
    return add(Map{real}, with_grid(x, scale, codes, zero), dtype, shape_of(x));
  }

  bool is_odd_ = dice.one_in(2), has_unclipped_ = false;
  std::vector<ValueId> clipped_;
};

void draw_convolutions(RandomSketch& s);
void draw_transformer(RandomSketch& s);

}  // namespace tenon::testing
