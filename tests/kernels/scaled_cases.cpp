#include <utility>

#include "ir/quantization.h"
#include "kernels/sketch.h"

namespace tenon::testing {
namespace {

/// A product like `op` whose sums are multiplied by eighths, which keeps them exact.
ValueId scaled(Sketch& s, const Op& op, ValueId x, const std::vector<int64_t>& weights, const Shape& shape) {
  const int64_t channels = std::holds_alternative<Conv>(op) ? weights.front() : weights.back();
  const auto constant = [&](DType dtype, const std::vector<int64_t>& sizes) {
    return s.constant(exact_values(dtype, sizes, s.graph().values.size(), 0.125F));
  };
  const ValueId w = constant(is_float(s.dtype) ? s.dtype : DType::kI8, weights);
  const ValueId bias = constant(DType::kF32, {channels});
  return s.add(op, {x, w, bias, constant(DType::kF32, {channels})}, DType::kF32, shape);
}

ValueId convolve(Sketch& s, ValueId x, int64_t filters, int64_t size, int64_t stride = 1, int64_t groups = 1) {
  const Shape in = s.shape_of(x);
  return scaled(s, Conv{square(size, stride), groups}, x, {filters, in[1].constant() / groups, size, size},
                {in[0], filters, ceil_div(in[2], Dim(stride)), ceil_div(in[3], Dim(stride))});
}

/// Four steps to a unit, so that some results tie and some saturate.
ValueId quantize(Sketch& s, ValueId x, DType dtype) {
  const Expr real = Expr::input(0, DType::kF32);
  return s.add(Map{nearest(real * real.like(4), dtype)}, {x}, dtype, s.shape_of(x));
}

ValueId plus_residual(Sketch& s, ValueId y, DType dtype) {
  const ValueId residual = s.cast(s.image(s.shape_of(y)), dtype);
  const Expr sum = Expr::input(0, DType::kF32) + cast(Expr::input(1, dtype), DType::kF32);
  return s.add(Map{sum}, {y, residual}, DType::kF32, s.shape_of(y));
}

/// In float16, with few values, so that the sums of a depthwise filter after it stay exact.
ValueId clipped_halves(Sketch& s, ValueId x) {
  const Expr real = Expr::input(0, DType::kF32);
  return s.add(Map{min(max(real, real.like(0)), real.like(6))}, {x}, DType::kF16, s.shape_of(x));
}

ValueId convolve_halves(Sketch& s, ValueId x, int64_t filters, const Window& window, int64_t groups = 1) {
  const DType dtype = std::exchange(s.dtype, DType::kF16);
  const ValueId y = s.convolve(x, filters, window, groups);
  s.dtype = dtype;
  return y;
}

ValueId quantize_halves(Sketch& s, ValueId x, DType dtype) { return quantize(s, s.cast(x, DType::kF32), dtype); }

}  // namespace

std::vector<Case> scaled_separable_cases() {
  using enum DType;
  Cases cases;
  cases.add("joined inverted residual around a filter of floats", kI8, [](Sketch& s) {
    const ValueId x = s.image({2, 24, 11, 19}), wide = clipped_halves(s, convolve(s, x, 96, 1));
    const ValueId y = convolve(s, quantize_halves(s, convolve_halves(s, wide, 96, square(3), 96), kU8), 24, 1);
    const Expr sum = Expr::input(0, kF32) * Expr::constant(kF32, 0.125) + cast(Expr::input(1, kI8), kF32);
    s.image_out(quantize(s, s.add(Map{sum}, {y, x}, kF32, s.shape_of(y)), kI8));
  });
  cases.add("joined inverted residual all in bytes, strided, of any size", kU8, [](Sketch& s) {
    const ValueId x = s.image({s.symbol("n", 1, 1, 4), 48, s.symbol("h", 2, 18, 64), s.symbol("w", 2, 37, 99)});
    const ValueId filtered = quantize(s, convolve(s, quantize(s, convolve(s, x, 96, 1), kU8), 96, 3, 2, 96), kI8);
    s.out(convolve(s, filtered, 35, 1));
  });
  cases.add("joined expansion and 5x5 filter of bytes, with a side", kI8, [](Sketch& s) {
    const ValueId wide = quantize(s, convolve(s, s.image({1, 80, 9, 16}), 64, 1), kI8);
    s.image_out(quantize(s, plus_residual(s, convolve(s, wide, 64, 5, 1, 64), kI8), kU8));
  });
  cases.add("joined filter of bytes and projection", kU8, [](Sketch& s) {
    const ValueId filtered = quantize(s, convolve(s, s.image({2, 64, 13, 29}), 64, 3, 1, 64), kU8);
    s.image_out(quantize(s, convolve(s, filtered, 16, 1), kI8));
  });
  cases.add("joined filter of floats and scaled projection", kF16, [](Sketch& s) {
    const ValueId filtered = quantize_halves(s, s.convolve(s.image({1, 32, 9, 17}), 32, square(3), 32), kI8);
    s.dtype = kI8;
    s.image_out(convolve(s, filtered, 48, 1));
  });
  cases.add("joined filter of bytes between 1x1s of floats", kF16, [](Sketch& s) {
    const ValueId wide = quantize_halves(s, s.convolve(s.image({1, 16, 7, 9}), 48, square(1)), kU8);
    s.dtype = kU8;
    s.image_out(convolve_halves(s, clipped_halves(s, convolve(s, wide, 48, 3, 1, 48)), 16, square(1)));
  });
  cases.add("joined inverted residual of bytes, over many tiles", kU8, [](Sketch& s) {
    const ValueId wide = quantize(s, convolve(s, s.image({70, 16, 28, 28}), 96, 1), kU8);
    s.image_out(quantize(s, convolve(s, quantize(s, convolve(s, wide, 96, 3, 1, 96), kU8), 16, 1), kI8));
  });
  return cases.take();
}

std::vector<Case> scaled_cases(DType t) {
  Cases cases;
  cases.add("3x3 with a residual", t, [t](Sketch& s) {
    s.image_out(quantize(s, s.relu(plus_residual(s, convolve(s, s.image({2, 64, 13, 11}), 128, 3), t)), t));
  });
  cases.add("1x1 over many tiles", t, [t](Sketch& s) {
    s.image_out(quantize(s, plus_residual(s, convolve(s, s.image({3, 64, 127, 65}), 256, 1), t), t));
  });
  cases.add("deep, to floats", t,
            [](Sketch& s) { s.image_out(s.cast(convolve(s, s.image({1, 528, 3, 3}), 264, 3), DType::kF16)); });
  cases.add("odd channels, NCHW ports", t,
            [t](Sketch& s) { s.out(quantize(s, convolve(s, s.in({2, 13, 7, 9}), 31, 3, 2), t)); });
  cases.add("few channels", t,
            [t](Sketch& s) { s.image_out(quantize(s, convolve(s, s.image({2, 16, 37, 40}), 48, 3), t)); });
  cases.add("groups", t,
            [t](Sketch& s) { s.image_out(quantize(s, convolve(s, s.image({2, 96, 9, 8}), 66, 3, 1, 3), t)); });
  cases.add("groups of eight", t,
            [t](Sketch& s) { s.image_out(quantize(s, convolve(s, s.image({2, 80, 9, 18}), 80, 3, 1, 10), t)); });
  cases.add("depthwise, then pooled", t, [t](Sketch& s) {
    const ValueId y = quantize(s, convolve(s, s.image({2, 48, 11, 13}), 48, 3, 1, 48), t);
    s.image_out(s.pool(y, {Reduction::kMax, square(3, 2)}));
  });
  cases.add("linear layers over the whole range", t, [t](Sketch& s) {
    const ValueId hidden = quantize(s, scaled(s, MatMul{}, s.in({130, 520}), {520, 400}, {130, 400}), t);
    // Few terms, since the tensor cores sum float8 products in fewer bits than float32 has.
    const ValueId some = s.slice(hidden, 1, 16, is_float(t) ? 2 : 200);
    s.out(hidden);
    s.out(scaled(s, MatMul{}, some, {s.shape_of(some)[1].constant(), 80}, {130, 80}));
  });
  cases.add("quantised twice", t, [t](Sketch& s) {
    const Expr real = Expr::input(0, DType::kF32), steps = cast(nearest(real * real.like(8), t), DType::kF32);
    const ValueId y = convolve(s, s.image({1, 32, 5, 5}), 32, 3);
    s.image_out(s.add(Map{nearest(steps * real.like(0.5), t)}, {y}, t, s.shape_of(y)));
  });
  if (!is_float(t))
    cases.add("joined bottleneck in 8 bits", t, [t](Sketch& s) {
      const ValueId narrow = quantize(s, s.relu(convolve(s, s.image({2, 48, 13, 11}), 48, 3)), t);
      const ValueId wide = quantize(s, plus_residual(s, convolve(s, narrow, 192, 1), t), t);
      s.image_out(wide), s.image_out(s.cast(convolve(s, wide, 40, 1), DType::kF16));
    });
  cases.add("joined squeeze in 8 bits", t, [t](Sketch& s) {
    const ValueId x = s.transpose(s.input("floats", DType::kF32, {2, 2, 2, 80}), {0, 3, 1, 2});
    const ValueId narrow = quantize(s, convolve(s, quantize(s, s.reduce(x, Reduction::kMean, {2, 3}), t), 20, 1), t);
    const ValueId gated = s.elementwise({x, convolve(s, narrow, 80, 1)}, [](auto v) { return v[0] * v[1]; });
    s.image_out(quantize(s, gated, t));
  });
  cases.add_as_drawn("joined mean of steps and a classifier", t, [t](Sketch& s) {
    const ValueId mean = s.add(Reduce{Reduction::kMean, {2, 3}}, {s.image({3, 48, 4, 8})}, DType::kF32, {3, 48, 1, 1});
    s.out(convolve(s, quantize(s, mean, t), 10, 1));
  });
  cases.add_as_drawn("mean of steps", t, [](Sketch& s) {
    s.out(s.add(Reduce{Reduction::kMean, {2, 3}}, {s.image({3, 48, 4, 8})}, DType::kF32, {3, 48, 1, 1}));
  });
  cases.add("joined second output that quantises", t, [t](Sketch& s) {
    const ValueId y = quantize(s, convolve(s, s.image({2, 64, 9, 7}), 128, 1), t);
    const Expr real = cast(Expr::input(0, t), DType::kF32);
    s.image_out(y), s.image_out(s.add(Map{nearest(real * real.like(0.5), t)}, {y}, t, s.shape_of(y)));
  });
  cases.add("joined map that quantises", t, [t](Sketch& s) {
    const ValueId x = s.transpose(s.input("floats", DType::kF32, {2, 9, 7, 176}), {0, 3, 1, 2});
    s.image_out(quantize(s, convolve(s, quantize(s, s.relu(x), t), 48, 1), t));
  });
  return cases.take();
}

std::vector<Case> scaled_halo_chain_cases(DType t) {
  const DType other = t == DType::kI8 ? DType::kU8 : DType::kI8;
  const auto stem = [t](Sketch& s, int64_t filters) {
    const ValueId x = s.input("floats", DType::kF16, {2, 3, 37, 42});
    const auto halves = [&](const std::vector<int64_t>& shape) {
      return s.constant(exact_values(DType::kF16, shape, 5, 0.5F));
    };
    const ValueId y = s.conv(x, halves({filters, 3, 3, 3}), halves({filters}), {square(3, 2)});
    return quantize(s, s.cast(y, DType::kF32), t);
  };
  Cases cases;
  cases.add("joined scaled pair with a residual", t, [=](Sketch& s) {
    const ValueId inner = quantize(s, convolve(s, s.image({2, 32, 19, 21}), 48, 3), other);
    s.image_out(quantize(s, plus_residual(s, convolve(s, inner, 32, 3), t), t));
  });
  cases.add("joined stem, scaled 3x3 and 1x1", t, [=](Sketch& s) {
    s.image_out(convolve(s, quantize(s, convolve(s, stem(s, 16), 44, 3, 2), other), 32, 1));
  });
  cases.add("joined stem, scaled depthwise layer and 1x1", t, [=](Sketch& s) {
    s.image_out(convolve(s, quantize(s, convolve(s, stem(s, 32), 32, 3, 1, 32), t), 16, 1));
  });
  return cases.take();
}

std::vector<Case> two_four_cases(DType t) {
  const bool is_scaled = is_8_bit_number(t);
  const auto conv = [&](Sketch& s, const Shape& shape, int64_t filters, int64_t size, int64_t stride) {
    const ValueId x = s.image(shape);
    return is_scaled ? convolve(s, x, filters, size, stride) : s.convolve(x, filters, square(size, stride));
  };
  Cases cases;
  cases.add("2:4 3x3 with a residual", t, [&](Sketch& s) {
    const ValueId y = conv(s, {2, 72, 13, 11}, 200, 3, 1);
    s.image_out(is_scaled ? quantize(s, plus_residual(s, y, t), t) : s.plus(y, s.image(s.shape_of(y))));
  });
  cases.add("2:4, odd channels", t, [&](Sketch& s) { s.out(conv(s, {2, 22, 9, 9}, 31, 3, 2)); });
  cases.add("2:4 linear layer over many tiles", t, [&](Sketch& s) {
    const ValueId x = s.in({14000, 136});
    s.out(is_scaled ? scaled(s, MatMul{}, x, {136, 512}, {14000, 512}) : s.matmul(x, s.weights({136, 512})));
  });
  std::vector<Case> all = cases.take();
  for (Case& one : all)
    for (const Node& node : one.graph.nodes)
      if (node.as<Conv>() || node.as<MatMul>()) {
        std::optional<Tensor>& weights = one.graph[node.inputs[1]].constant;
        weights = two_of_four(*weights, node.as<Conv>() ? 1 : 0);
      }
  return all;
}

}  // namespace tenon::testing
