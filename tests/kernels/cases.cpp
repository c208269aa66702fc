#include "kernels/cases.h"

#include <cmath>
#include <numbers>

#include "kernels/sketch.h"
#include "passes/mask_spans.h"

namespace tenon::testing {
namespace {

void add_convolutions(Cases& cases, DType t) {
  cases.add("3x3 with a residual", t, [](Sketch& s) {
    const ValueId y = s.convolve(s.image({2, 64, 13, 11}), 128, square(3));
    s.image_out(s.relu(s.plus(y, s.image(s.shape_of(y)))));
  });
  cases.add("1x1 over many tiles", t, [](Sketch& s) {
    const ValueId y = s.convolve(s.image({5, 16, 127, 129}), 72, square(1));
    s.image_out(s.plus(y, s.image(s.shape_of(y))));
  });
  cases.add("1x1 of one pixel, deep", t,
            [](Sketch& s) { s.image_out(s.convolve(s.image({1, 1544, 1, 1}), 264, square(1))); });
  cases.add("1x1 strided, no bias", t,
            [](Sketch& s) { s.image_out(s.convolve(s.image({3, 96, 9, 14}), 257, square(1, 2), 1, false)); });
  cases.add("odd channels, NCHW ports", t,
            [](Sketch& s) { s.out(s.relu(s.convolve(s.in({2, 13, 7, 9}), 31, square(3, 2)))); });
  cases.add("uneven window", t, [](Sketch& s) {
    s.image_out(s.convolve(s.image({2, 24, 17, 19}), 40, {{2, 3, 2, 0, 3}, {5, 1, 3, 7, 1}}));
  });
  cases.add("3x3 of few channels over many tiles", t, [](Sketch& s) {
    const ValueId x = s.image({9, 16, 150, 97});
    s.image_out(s.relu(s.plus(s.convolve(x, 16, square(3)), x)));
  });
  cases.add("3x3 of few channels, strided", t,
            [](Sketch& s) { s.image_out(s.convolve(s.image({3, 20, 67, 64}), 48, square(3, 2))); });
  cases.add("5x3, dilated, to 80 filters", t, [](Sketch& s) {
    s.image_out(s.convolve(s.image({2, 80, 21, 35}), 80, {{5, 1, 1, 2, 1}, {3, 2, 3, 0, 3}}));
  });
  cases.add("1x1 to 144 filters", t,
            [](Sketch& s) { s.image_out(s.convolve(s.image({2, 48, 15, 9}), 144, square(1))); });
  cases.add("stride past what TMA takes", t,
            [](Sketch& s) { s.image_out(s.convolve(s.image({1, 8, 40, 31}), 18, square(3, 9))); });
  cases.add("1-D", t, [](Sketch& s) { s.image_out(s.convolve(s.image({3, 32, 131}), 64, square(5, 2, 2, 1))); });
  cases.add("3-D", t, [](Sketch& s) {
    s.image_out(s.convolve(s.image({2, 16, 5, 6, 7}), 24, {{2, 1, 1, 1, 0}, {3, 2, 1, 1, 1}, {3, 1, 2, 2, 2}}));
  });
  cases.add("groups", t, [](Sketch& s) { s.image_out(s.relu(s.convolve(s.image({2, 96, 9, 8}), 66, square(3), 3))); });
  cases.add("narrow groups", t, [](Sketch& s) { s.image_out(s.convolve(s.image({1, 24, 9, 8}), 48, square(1), 3)); });
  cases.add("groups of four, with a side", t, [](Sketch& s) {
    const ValueId x = s.image({3, 88, 19, 21});
    s.image_out(s.relu(s.plus(s.convolve(x, 88, square(3), 22), x)));
  });
  cases.add("groups of 24, strided", t,
            [](Sketch& s) { s.image_out(s.convolve(s.image({2, 120, 15, 37}), 120, square(3, 2), 5)); });
  cases.add("groups of two, NCHW ports", t,
            [](Sketch& s) { s.out(s.convolve(s.in({2, 22, 9, 8}), 22, square(5), 11)); });
  if (t == DType::kF32)
    cases.add("rows and columns far beyond float16's range", t, [](Sketch& s) {
      // The powers of two cancel, and along the depth one half of each row dwarfs the other.
      const auto powers = [&](const std::vector<int64_t>& shape, int first, int step) {
        std::vector<double> values(product(to_shape(shape)).constant());
        for (size_t i = 0; i < values.size(); ++i) values[i] = std::ldexp(1, first + step * static_cast<int>(i));
        return tensor_from_doubles(DType::kF32, shape, values);
      };
      const auto times = [&](ValueId x, const Tensor& factors) {
        return s.elementwise({x, s.constant(factors)}, [](auto v) { return v[0] * v[1]; });
      };
      Tensor weights = exact_values(DType::kF32, {96, 20}, 1, 0.125F);
      for (int i = 0; i < weights.count(); ++i) weights.elements<float>()[i] *= std::ldexp(1.0F, 4 * (i % 20) - 40);
      const ValueId x = s.reshape(times(s.in({41, 2, 48}), powers({1, 2, 1}, 0, 9)), {41, 96});
      const ValueId y = s.matmul(times(x, powers({41, 1}, -60, 3)), s.constant(weights));
      s.out(times(times(y, powers({41, 1}, 60, -3)), powers({1, 20}, 40, -4)));
    });
  cases.add("groups of four, with infinities and NaNs", t, [](Sketch& s) {
    s.spoilt = true;
    s.image_out(s.relu(s.convolve(s.image({2, 40, 9, 19}), 40, square(3), 10)));
  });
  cases.add("groups of 24, strided, with infinities and NaNs", t, [](Sketch& s) {
    s.spoilt = true;
    s.image_out(s.convolve(s.image({1, 72, 15, 21}), 72, square(3, 2), 3, false));
  });
  cases.add("three channels, with infinities and NaNs", t, [](Sketch& s) {
    s.spoilt = true;
    s.image_out(s.convolve(s.in({1, 3, 21, 23}), 24, square(3)));
  });
  cases.add("depthwise", t,
            [](Sketch& s) { s.image_out(s.relu(s.convolve(s.image({2, 48, 11, 13}), 48, square(3), 48))); });
  cases.add("depthwise, strided 5x5", t,
            [](Sketch& s) { s.image_out(s.convolve(s.image({2, 20, 11, 13}), 20, square(5, 2), 20)); });
  cases.add("depthwise, dilated, with infinities and NaNs", t, [](Sketch& s) {
    s.spoilt = true;
    s.image_out(s.convolve(s.image({2, 24, 17, s.symbol("w", 1, 13, 40)}), 24, square(3, 1, 2), 24));
  });
  cases.add("depthwise, strided, and dilated past the image", t, [](Sketch& s) {
    s.image_out(s.convolve(s.image({1, 16, 11, 33}), 16, {{3, 1, 12, 12, 12}, {3, 2, 3, 1, 3}}, 16));
  });
  cases.add("depthwise 7x7, with a side", t, [](Sketch& s) {
    const ValueId x = s.image({2, 6, s.symbol("h", 1, 31, 40), 9});
    s.image_out(s.plus(s.convolve(x, 6, square(7), 6), x));
  });
  cases.add("depthwise 5x3, dilated and strided across, with infinities and NaNs", t, [](Sketch& s) {
    s.spoilt = true;
    s.image_out(s.convolve(s.image({1, 16, 19, 23}), 16, {{5, 1, 2, 1, 6}, {3, 2, 1, 1, 0}}, 16));
  });
  cases.add("padding around an axis of one", t,
            [](Sketch& s) { s.image_out(s.convolve(s.image({2, 128, 1, 70}), 128, square(3))); });
  cases.add("depthwise with a multiplier", t,
            [](Sketch& s) { s.out(s.convolve(s.in({1, 5, 6, 7}), 15, square(3), 5)); });
  cases.add("stem 7x7", t, [](Sketch& s) { s.image_out(s.relu(s.convolve(s.in({3, 3, 61, 70}), 64, square(7, 2)))); });
  cases.add("stem of one channel, many tiles", t,
            [](Sketch& s) { s.out(s.convolve(s.in({9, 1, 230, 200}), 6, square(3, 1, 2))); });
  cases.add("stem of many filters", t,
            [](Sketch& s) { s.image_out(s.convolve(s.image({1, 4, 20, 36}), 100, {{4, 4}, {2, 2}})); });
  cases.add("epilogue of several sides", t, [](Sketch& s) {
    const ValueId y = s.convolve(s.image({2, 32, 7, 7}), 80, square(3));
    s.image_out(s.elementwise({y, s.weights({1, 80, 1, 1}), s.in({2, 1, 7, 1}), s.in({2, 80, 7, 7})}, [](auto v) {
      const Expr place = cast(Expr::index(1) - Expr::index(3), DType::kF32);
      return select(v[0] < v[0].like(0), v[0] * v[1], v[0]) + v[2] * v[3] + place * place.like(0.125);
    }));
  });
  cases.add("slices in, concatenation out", t, [](Sketch& s) {
    const ValueId x = s.image({2, 80, 6, 7});
    const ValueId a = s.convolve(s.slice(x, 1, 8, 24), 40, square(3)),
                  b = s.convolve(s.slice(x, 1, 32, 44), 72, square(1));
    s.image_out(s.concat({a, s.slice(x, 1, 0, 8), b}, 1));
  });
  cases.add("dynamic batch and size", t, [](Sketch& s) {
    const ValueId x = s.image({s.symbol("n", 1, 3, 8), 64, s.symbol("h", 4, 9, 20), s.symbol("w", 4, 10, 20)});
    s.image_out(s.convolve(x, 64, square(3, 2)));
  });
  cases.add("weights and bias given at run time", t, [](Sketch& s) {
    const ValueId x = s.in({1, 4, 5, 6}), w = s.in({6, 2, 3, 3});
    s.out(s.conv(x, w, s.in({6}), {square(3), 2}));
  });
}

void add_matmuls(Cases& cases, DType t) {
  cases.add("linear layer", t,
            [](Sketch& s) { s.out(s.matmul(s.in({3, 43, 520}), s.weights({520, 200}), s.weights({200}))); });
  cases.add("few rows, deep", t, [](Sketch& s) {
    const ValueId y = s.matmul(s.in({s.symbol("n", 1, 19, 70), 4200}), s.weights({4200, 44}), s.weights({44}));
    s.out(s.plus(y, s.in(s.shape_of(y))));
  });
  cases.add("one row", t, [](Sketch& s) { s.out(s.matmul(s.in({1, 777}), s.weights({777, 10}), s.weights({10}))); });
  cases.add("batches of activations", t, [](Sketch& s) {
    const ValueId q = s.transpose(s.in({2, 65, 3, 32}), {0, 2, 1, 3}),
                  k = s.transpose(s.in({2, 72, 3, 32}), {0, 2, 3, 1});
    const ValueId scores = s.matmul(q, k);
    s.out(s.plus(scores, s.in(s.shape_of(scores))));
  });
  cases.add("broadcast batches", t, [](Sketch& s) {
    const ValueId a = s.in({2, 1, 17, 19});
    s.out(s.matmul(a, s.in({1, 3, 19, 33})));
  });
  cases.add("constant on the left, batched weights on the right", t, [](Sketch& s) {
    s.out(s.matmul(s.weights({1, 20, 30}), s.in({2, 30, 40})));
    s.out(s.matmul(s.in({3, 9, 48}), s.weights({3, 48, 24})));
  });
  cases.add("dynamic depth", t, [](Sketch& s) {
    const Dim length = s.symbol("length", 1, 77, 300);
    const ValueId a = s.in({2, length, length});
    s.out(s.matmul(a, s.in({2, length, 64})));
  });
  cases.add("both operands row-major", t, [](Sketch& s) {
    const ValueId a = s.in({2, 150, 200});
    s.out(s.matmul(a, s.in({2, 200, 328})));
  });
  cases.add("no depth", t, [](Sketch& s) { s.out(s.matmul(s.in({3, 0}), s.weights({0, 5}), s.weights({5}))); });
}

void add_reductions(Cases& cases, DType t) {
  cases.add("max pool", t,
            [](Sketch& s) { s.image_out(s.pool(s.image({2, 24, 13, 14}), {Reduction::kMax, square(3, 2)})); });
  cases.add("mean pools", t, [](Sketch& s) {
    const ValueId x = s.in({2, 3, 9, 8});
    s.out(s.pool(x, {Reduction::kMean, {{3, 2, 1, 1, 2}, {2, 1, 2, 0, 1}}}));
    s.out(s.relu(s.pool(x, {Reduction::kMean, square(7), true})));
  });
  cases.add("global mean", t, [](Sketch& s) { s.out(s.reduce(s.image({3, 72, 17, 19}), Reduction::kMean, {2, 3})); });
  cases.add("reductions of rows", t, [](Sketch& s) {
    s.out(s.relu(s.reduce(s.in({5, 4104}), Reduction::kSum, {1})));
    s.out(s.reduce(s.in({7, 5, 33}), Reduction::kMin, {0, 2}));
    s.out(s.reduce(s.in({2, 0}), Reduction::kMax, {1}));
  });
}

void add_norms(Cases& cases, DType t) {
  cases.add("layer and RMS norms", t, [](Sketch& s) {
    const ValueId y = s.norm(s.in({2, 9, 776}), {{2}, 1e-5});
    s.out(s.elementwise({y, s.weights({776}), s.weights({776})}, [](auto v) { return v[0] * v[1] + v[2]; }));
    s.out(s.norm(s.in({3, 37}), {{1}, 1e-6, false}));
  });
  cases.add("layer norm of many rows", t, [](Sketch& s) {
    const ValueId y = s.norm(s.in({9001, 88}), {{1}, 1e-5});
    s.out(s.elementwise({y, s.weights({88}), s.weights({88})}, [](auto v) { return v[0] * v[1] + v[2]; }));
  });
  cases.add("instance and group norms", t, [](Sketch& s) {
    const ValueId x = s.image({2, 24, 9, 11});
    s.image_out(s.relu(s.norm(x, {{2, 3}, 1e-5})));
    s.out(s.norm(s.reshape(x, {2, 3, 8, 9, 11}), {{2, 3, 4}, 1e-5}));
  });
  cases.add("scales for each channel, and rows of a table, over a large image", t, [](Sketch& s) {
    const ValueId x = s.image({2, 64, 45, 47});
    s.image_out(s.elementwise({x, s.in({2, 64, 1, 1})}, [](auto v) { return v[0] * v[1]; }));
    const Expr row = Expr::fetch(0, s.dtype, {Expr::index(0) / Expr::integer(3), Expr::index(1)});
    s.out(s.add(Map{row}, {s.in({1300, 64})}, s.dtype, {4099, 64}));
  });
  cases.add("norms of a large image", t, [](Sketch& s) {
    const ValueId x = s.image({1, 16, s.symbol("h", 1, 91, 100), 93});
    s.image_out(s.plus(s.norm(x, {{2, 3}, 1e-5}), x));
    s.out(s.norm(s.reshape(x, {1, 2, 8, s.shape_of(x)[2], 93}), {{2, 3, 4}, 1e-5}));
  });
  cases.add("smooth activations", t, [](Sketch& s) {
    const ValueId x = s.in({4, 250});
    for (const ScalarOp op : {ScalarOp::kErf, ScalarOp::kTanh, ScalarOp::kSigmoid})
      s.out(s.elementwise({x}, [op](auto v) {
        return apply(op, (v[0] + cast(Expr::index(1), DType::kF32)) / v[0].like(11) - v[0].like(10));
      }));
    s.out(s.elementwise({x}, [](auto v) {
      const Expr y = (v[0] + cast(Expr::index(1), DType::kF32)) / v[0].like(5) - v[0].like(25);
      return y * (apply(ScalarOp::kErf, y / y.like(std::numbers::sqrt2)) + y.like(1)) * y.like(0.5);
    }));
  });
}

ValueId attend_within_spans(Sketch& s, ValueId q, ValueId k, ValueId mask, bool zero_masked_rows) {
  return s.add(Attention{.scale = 0.125, .zero_masked_rows = zero_masked_rows},
               {q, k, k, mask, add_mask_spans(s, mask)}, s.dtype, s.shape_of(q));
}

void add_attentions(Cases& cases, DType t) {
  cases.add("attention within a causal window", t, [](Sketch& s) {
    const Expr behind = Expr::index(2) + Expr::integer(150) - Expr::index(3), shown = Expr::constant(DType::kF32, 0);
    const Expr is_seen = (Expr::integer(0) <= behind) & (behind < Expr::integer(270));
    const Dim keys = s.symbol("keys", 1, 449, 600);
    const ValueId mask = s.add(Map{select(is_seen, shown, shown.like(-HUGE_VAL))}, {}, DType::kF32, {1, 1, 299, keys});
    s.out(attend_within_spans(s, s.in({1, 2, 299, 16}), s.in({1, 2, keys, 16}), mask, true));
  });
  cases.add("attention past padding, with a gap, a bias and no keys", t, [](Sketch& s) {
    const Expr row = Expr::index(0), key = Expr::index(3), shown = Expr::constant(DType::kF32, 0);
    const auto is = [](const Expr& x, int value) { return apply(ScalarOp::kEqual, x, Expr::integer(value)); };
    const Expr is_hidden =
        (key < row * Expr::integer(33)) | (Expr::integer(257) <= key) | is(row, 4) | (is(row, 2) & is(key, 130));
    const Expr element = select(is_hidden, shown.like(-3e38), select(is(row, 3) & is(key, 140), shown.like(2), shown));
    const ValueId mask = s.add(Map{element}, {}, DType::kF32, {6, 1, 1, 300});
    s.out(attend_within_spans(s, s.in({6, 3, 17, 16}), s.in({6, 1, 300, 16}), mask, false));
  });
  cases.add("attention on slices of one tensor", t, [](Sketch& s) {
    const ValueId all = s.transpose(s.in({2, 197, 9, 64}), {0, 2, 1, 3});
    const auto part = [&](int i) { return s.slice(all, 1, 3 * i, 3); };
    s.out(s.transpose(s.attention(part(0), part(1), part(2), std::nullopt, {0.125}), {0, 2, 1, 3}));
  });
  cases.add("attention with a mask and dynamic keys", t, [](Sketch& s) {
    const Dim keys = s.symbol("keys", 1, 65, 300);
    const ValueId q = s.in({2, 2, 33, 40}), k = s.in({2, 2, keys, 40}), v = s.in({2, 2, keys, 24});
    const ValueId mask = s.add(Map{select(Expr::input(0, s.dtype) < Expr::constant(DType::kF32, 0),
                                          Expr::constant(DType::kF32, -3.4e38), Expr::input(0, s.dtype))},
                               {s.in({2, 1, 1, keys})}, DType::kF32, {2, 1, 1, keys});
    s.out(s.attention(q, k, v, mask, {0.25}));
  });
  cases.add("attention with shared heads", t, [](Sketch& s) {
    const ValueId q = s.in({2, 6, 9, 32}), k = s.transpose(s.in({2, 70, 2, 32}), {0, 2, 1, 3}), v = s.in({2, 2, 70, 8});
    s.out(s.attention(q, k, v, std::nullopt, {0.25}));
  });
  cases.add("attention in pieces of its keys", t, [](Sketch& s) {
    const ValueId q = s.in({1, 2, 3, 16}), k = s.in({1, 2, 4099, 16}), v = s.in({1, 2, 4099, 8});
    s.out(s.plus(s.attention(q, k, v, std::nullopt, {1}), s.in({1, 2, 3, 8})));
  });
  cases.add("attention with rows masked whole", t, [](Sketch& s) {
    const ValueId q = s.in({1, 2, 130, 128}), k = s.in({1, 2, 128, 128});
    const Expr hidden = Expr::index(2) < Expr::index(3) + Expr::integer(3);
    const ValueId mask =
        s.add(Map{select(hidden, Expr::constant(DType::kF32, -HUGE_VAL), Expr::constant(DType::kF32, 0))}, {},
              DType::kF32, {1, 1, 130, 128});
    s.out(s.attention(q, k, k, mask, {.scale = 0.125, .zero_masked_rows = true}));
  });
}

void add_views_and_maps(Cases& cases, DType t) {
  cases.add("broadcasts", t, [](Sketch& s) {
    const ValueId a = s.in({3, 1, 24}), b = s.in({1, 5, 1});
    s.out(s.plus(s.plus(a, b), s.weights({3, 5, 24})));
    s.out(s.plus(s.in({}), s.weights({})));
    s.out(s.relu(s.in({4, 0, 3})));
  });
  cases.add("views", t, [](Sketch& s) {
    const ValueId x = s.in({6, 10, 8}), turned = s.transpose(s.relu(x), {2, 0, 1});
    s.out(s.reshape(turned, {4, 120}));
    s.out(s.slice(s.slice(x, 2, 7, 4, -2), 0, 1, 2, 3));
    s.out(s.concat({x, s.relu(x), x}, 1));
    s.out(x), s.out(turned), s.out(turned), s.out(s.weights({3}));
  });
  cases.add("transposes", t, [](Sketch& s) {
    s.out(s.transpose(s.in({3, 70, 136}), {0, 2, 1}));
    s.out(s.relu(s.transpose(s.in({67, 2, 33}), {2, 1, 0})));
  });
  cases.add("fetches", t, [](Sketch& s) {
    const ValueId table = s.in({5, 16}), rows = s.input("rows", DType::kI64, {s.symbol("n", 1, 7, 9), 1});
    const Expr row = Expr::input(1, DType::kI64) + Expr::integer(2);
    s.out(
        s.add(Map{Expr::fetch(0, s.dtype, {row, Expr::index(1)})}, {table, rows}, s.dtype, {s.shape_of(rows)[0], 16}));
  });
}

}  // namespace

std::vector<Case> product_cases(DType dtype, Precision precision) {
  Cases cases(precision);
  add_convolutions(cases, dtype);
  add_matmuls(cases, dtype);
  add_attentions(cases, dtype);
  return cases.take();
}

std::vector<Case> large_cases() {
  Cases cases;
  cases.add("3x3 with a residual", DType::kF16, [](Sketch& s) {
    const ValueId y = s.convolve(s.image({1, 64, 131, 197}), 136, square(3));
    s.image_out(s.relu(s.plus(y, s.image(s.shape_of(y)))));
  });
  cases.add("a wave of 192 rows each", DType::kF16, [](Sketch& s) {
    const ValueId y = s.convolve(s.image({1, 136, 83, 101}), 384, square(3));
    s.image_out(s.relu(s.plus(y, s.image(s.shape_of(y)))));
  });
  cases.add("groups of eight, with infinities and NaNs", DType::kF16, [](Sketch& s) {
    s.spoilt = true;
    s.image_out(s.relu(s.convolve(s.image({5, 648, 27, 30}), 648, square(3), 81)));
  });
  cases.add("groups of 64", DType::kF16,
            [](Sketch& s) { s.image_out(s.convolve(s.image({9, 192, 61, 60}), 192, square(3, 2), 3)); });
  cases.add("linear layer", DType::kF16, [](Sketch& s) {
    s.out(s.matmul(s.in({s.symbol("rows", 1, 12611, 20000), 328}), s.weights({328, 768}), s.weights({768})));
  });
  return cases.take();
}

std::vector<Case> other_cases() {
  Cases cases;
  for (const DType t : {DType::kF16, DType::kF32}) add_reductions(cases, t), add_norms(cases, t);
  for (const DType t : {DType::kBF16, DType::kF32, DType::kI8, DType::kI64}) add_views_and_maps(cases, t);
  for (const DType t : {DType::kF16, DType::kF32, DType::kF64})
    cases.add("softmax", t, [](Sketch& s) {
      s.out(s.softmax(s.in({5, 1000}), 1));
      s.out(s.softmax(s.in({3, 17, 5}), 1, true));
      s.out(s.softmax(s.in({2, s.symbol("length", 1, 301, 70000)}), 1));
    });
  for (const DType t : {DType::kU8, DType::kI32, DType::kF64})
    cases.add("other types", t, [](Sketch& s) {
      const ValueId x = s.in({6, 40});
      s.out(s.matmul(x, s.weights({40, 12})));
      s.out(s.reduce(x, Reduction::kMax, {1}));
      s.out(s.reduce(s.elementwise({x}, [](auto v) { return v[0] < v[0].like(3); }), Reduction::kMin, {0}));
      for (const DType to : {DType::kBool, DType::kU64, DType::kI16, DType::kF16}) s.out(s.cast(x, to));
    });
  std::vector<Case> all = cases.take();
  for (Case& one : resample_cases()) all.push_back(std::move(one));
  for (Case& one : axis_cases()) all.push_back(std::move(one));
  for (Case& one : region_cases()) all.push_back(std::move(one));
  return all;
}

std::vector<Sizes> sizes_to_try(const Graph& graph) {
  if (graph.symbols.empty()) return {{}};
  std::vector<Sizes> all(3);
  for (const Symbol& symbol : graph.symbols) {
    all[0].push_back(symbol.typical), all[1].push_back(symbol.min);
    all[2].push_back(std::min(symbol.max, symbol.typical + std::min<int64_t>(symbol.typical + 1, 33)));
  }
  return all;
}

TensorMap inputs_for(const Graph& graph, const Sizes& sizes) {
  TensorMap inputs;
  for (const NamedValue& input : graph.inputs) {
    Tensor& tensor = inputs[input.name] =
        exact_values(graph[input.value].dtype, evaluate(graph[input.value].shape, sizes), 100 + input.value, 0.5F);
    if (!input.name.starts_with(kSpoilt) || tensor.count() == 0) continue;
    std::vector<double> values = to_doubles(tensor);
    const std::array<double, 3> kinds = {INFINITY, NAN, -INFINITY};
    for (size_t i = 1; i <= 6; ++i) values[i * 7919 % values.size()] = kinds[i % 3];
    tensor = tensor_from_doubles(tensor.dtype(), tensor.shape(), values);
  }
  return inputs;
}

}  // namespace tenon::testing
