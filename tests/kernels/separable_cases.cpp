// Depthwise convolutions with the 1x1s around them.
#include "kernels/sketch.h"

namespace tenon::testing {
namespace {

/// Its results are few multiples of a sixteenth, so that the sums of every layer after it stay exact.
ValueId clipped(Sketch& s, ValueId x) {
  return s.elementwise({x}, [](auto v) { return min(max(v[0], v[0].like(0)), v[0].like(0.75)); });
}

ValueId filter_each(Sketch& s, ValueId x, const Window& window, bool bias = true) {
  const int64_t channels = s.shape_of(x)[1].constant();
  return clipped(s, s.convolve(x, channels, window, channels, bias));
}

ValueId expand(Sketch& s, ValueId x, int64_t channels) { return clipped(s, s.convolve(x, channels, square(1))); }

}  // namespace

std::vector<Case> separable_cases() {
  Cases cases;
  cases.add("joined inverted residual", DType::kF16, [](Sketch& s) {
    const ValueId x = s.image({2, 24, 11, 19});
    s.image_out(s.plus(s.convolve(filter_each(s, expand(s, x, 192), square(3)), 24, square(1)), x));
  });
  cases.add("joined inverted residual, strided, of any size", DType::kF16, [](Sketch& s) {
    const ValueId x = s.image({s.symbol("n", 1, 1, 4), 16, s.symbol("h", 2, 18, 64), s.symbol("w", 2, 61, 99)});
    s.out(s.convolve(filter_each(s, expand(s, x, 96), {{3, 2, 1, 0, 1}, {3, 2, 1, 0, 1}}), 35, square(1), 1, false));
  });
  cases.add("joined expansion and 5x5 filter, with a side for each", DType::kF16, [](Sketch& s) {
    const ValueId y = s.plus(s.convolve(s.image({1, 40, 9, 16}), 64, square(1)), s.image({1, 64, 9, 16}));
    s.image_out(s.plus(filter_each(s, clipped(s, y), square(5), false), s.in({1, 64, 1, 1})));
  });
  cases.add("joined inverted residual, over many tiles", DType::kF16, [](Sketch& s) {
    const ValueId x = s.image({70, 16, 28, 28});
    s.image_out(s.plus(s.convolve(filter_each(s, expand(s, x, 96), square(3)), 16, square(1)), x));
  });
  cases.add("joined expansion and strided filter, over many tiles", DType::kF16,
            [](Sketch& s) { s.image_out(filter_each(s, expand(s, s.image({50, 32, 45, 31}), 144), square(3, 2))); });
  cases.add("joined filter and projection", DType::kF16, [](Sketch& s) {
    s.image_out(s.relu(s.convolve(filter_each(s, s.image({2, 64, 13, 29}), square(3)), 16, square(1))));
  });
  cases.add("joined strided filter of one part and projection", DType::kF16, [](Sketch& s) {
    s.image_out(s.convolve(filter_each(s, s.image({1, 16, 9, 7}), {{5, 2, 1, 2, 2}, {3, 1, 1, 1, 1}}), 72, square(1)));
  });
  return cases.take();
}

}  // namespace tenon::testing
