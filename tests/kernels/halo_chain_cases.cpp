// Convolutions of few channels, one after another. Their biases are not zero, so a halo that is computed outside the
// image shows.
#include "kernels/sketch.h"

namespace tenon::testing {
namespace {

ValueId layer(Sketch& s, ValueId x, int64_t filters, const Window& window, int64_t groups = 1) {
  return s.capped(s.convolve(x, filters, window, groups));
}

ValueId bottleneck(Sketch& s, ValueId x) {
  const int64_t channels = s.shape_of(x)[1].constant();
  return s.plus(layer(s, layer(s, x, channels, square(3)), channels, square(3)), x);
}

ValueId strided_stem(Sketch& s, ValueId x, int64_t filters) {
  return layer(s, layer(s, x, filters, square(3, 2)), 2 * filters, square(3, 2));
}

ValueId mobile_stem(Sketch& s, ValueId x) {
  return s.convolve(layer(s, layer(s, x, 32, square(3, 2)), 32, square(3), 32), 16, square(1));
}

void add_pairs(Cases& cases) {
  constexpr DType kHalf = DType::kF16;
  cases.add("joined pair within a concatenation", kHalf, [](Sketch& s) {
    const ValueId both = layer(s, s.image({2, 8, 17, 31}), 32, square(1));
    s.image_out(s.concat({both, bottleneck(s, s.slice(both, 1, 16, 16))}, 1));
  });
  // Turing, which has no bfloat16, has no room for these weights either.
  cases.add("joined pair of 64 channels", DType::kBF16,
            [](Sketch& s) { s.image_out(bottleneck(s, s.image({1, 64, 9, 15}))); });
  cases.add("joined pair of one pixel", kHalf, [](Sketch& s) { s.image_out(bottleneck(s, s.image({1, 48, 1, 1}))); });
  cases.add("joined pair of odd channels and any size, with a side for each", kHalf, [](Sketch& s) {
    const ValueId x = s.image({s.symbol("n", 1, 2, 4), 24, s.symbol("h", 1, 23, 64), s.symbol("w", 1, 37, 99)});
    const ValueId y = s.convolve(x, 19, square(3));
    const ValueId inner = s.capped(s.plus(y, s.in(s.shape_of(y))));
    s.out(s.plus(s.convolve(inner, 35, {{3, 2, 1, 0, 2}, {3, 2, 1, 1, 1}}, 1, false), s.in({1, 35, 1, 1})));
  });
  cases.add("joined pair of uneven windows, with infinities and NaNs", kHalf, [](Sketch& s) {
    s.spoilt = true;
    const ValueId y = s.relu(s.convolve(s.image({1, 8, 41, 47}), 24, {{5, 2, 1, 2, 1}, {2, 2, 1, 0, 1}}));
    s.image_out(s.convolve(y, 16, {{3, 1, 2, 2, 2}, {3, 1, 3, 4, 0}}));
  });
  cases.add("joined 1x1, 3x3 and 1x1 with a residual", kHalf, [](Sketch& s) {
    const ValueId x = s.image({2, 80, 13, 9});
    s.image_out(s.plus(s.convolve(layer(s, layer(s, x, 32, square(1)), 20, square(3)), 80, square(1)), x));
  });
  cases.add("joined strided 3x3 and 1x1", kHalf, [](Sketch& s) {
    s.image_out(s.convolve(layer(s, s.image({1, 16, 33, 29}), 32, square(3, 2)), 32, square(1)));
  });
  for (const int64_t channels : {16, 32})
    cases.add(format("joined pair of {} channels over many tiles", channels), kHalf,
              [=](Sketch& s) { s.image_out(bottleneck(s, s.image({512 / channels, channels, 79, 81}))); });
}

void add_stems(Cases& cases) {
  constexpr DType kHalf = DType::kF16;
  cases.add("joined stem and strided 3x3", kHalf,
            [](Sketch& s) { s.image_out(strided_stem(s, s.in({2, 3, 61, 70}), 16)); });
  cases.add("joined cast, stem and 3x3", kHalf, [](Sketch& s) {
    const ValueId x = s.cast(s.input("x", DType::kF32, {2, 2, 19, 22}), kHalf);
    s.image_out(s.convolve(layer(s, x, 32, square(3, 2)), 32, square(3)));
  });
  cases.add("joined stem of shifted bytes of any size, 3x3 and 1x1", kHalf, [](Sketch& s) {
    const ValueId bytes = s.input("x", DType::kU8, {2, s.symbol("h", 1, 37, 64), s.symbol("w", 1, 67, 99), 3});
    const ValueId x = s.transpose(s.plus(s.cast(bytes, kHalf), s.weights({3})), {0, 3, 1, 2});
    s.image_out(s.convolve(strided_stem(s, x, 16), 32, square(1)));
  });
  cases.add("joined 5x5 stem of one channel, with infinities and NaNs", kHalf, [](Sketch& s) {
    s.spoilt = true;
    s.out(s.convolve(s.relu(s.convolve(s.in({1, 1, 40, 46}), 8, square(5))), 10, square(3)));
  });
  cases.add("joined stem and strided depthwise layer, with infinities and NaNs", kHalf, [](Sketch& s) {
    const ValueId y = s.convolve(s.in({1, 4, 29, 34}), 24, square(3));
    s.spoilt = true;
    s.image_out(s.convolve(s.relu(s.plus(y, s.image(s.shape_of(y)))), 24, square(5, 2), 24));
  });
  cases.add("joined stem and strided 3x3 over many tiles", kHalf,
            [](Sketch& s) { s.image_out(strided_stem(s, s.in({9, 3, 318, 322}), 16)); });
  cases.add("joined stem, depthwise layer and 1x1 over many tiles", kHalf,
            [](Sketch& s) { s.image_out(mobile_stem(s, s.in({16, 3, 224, 222}))); });
}

}  // namespace

std::vector<Case> halo_chain_cases() {
  Cases cases;
  add_pairs(cases);
  add_stems(cases);
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32})
    cases.add("joined stem, depthwise layer and 1x1", dtype,
              [](Sketch& s) { s.image_out(mobile_stem(s, s.in({1, 3, 33, 38}))); });
  for (const DType dtype : {DType::kBF16, DType::kF32})
    cases.add("joined pair", dtype, [](Sketch& s) { s.image_out(bottleneck(s, s.image({1, 24, 11, 19}))); });
  return cases.take();
}

}  // namespace tenon::testing
