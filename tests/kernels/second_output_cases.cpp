// Maps that the kernel before them stores as a second output, and upsampling in an epilogue.
#include "ir/upsampling.h"
#include "kernels/sketch.h"

namespace tenon::testing {
namespace {

ValueId enlarged(Sketch& s, ValueId x, int64_t down, int64_t across) {
  const Shape from = s.shape_of(x);
  return s.add(Map{repeating_fetch(0, s.dtype, {1, 1, down, across})}, {x}, s.dtype,
               {from[0], from[1], from[2] * down, from[3] * across});
}

/// The input of a strided shortcut and another, side by side, as `join_summed_products` has them.
void shortcut_out(Sketch& s, ValueId x, ValueId beside) {
  for (const int axis : {2, 3}) x = s.slice(x, axis, 0, ceil_div(s.shape_of(x)[axis], Dim(2)), 2);
  s.image_out(s.convolve(s.concat({beside, x}, 1), 16, square(3)));
}

void both_out(Sketch& s, ValueId x) { s.image_out(x), s.image_out(s.pre_activated(x)); }

}  // namespace

std::vector<Case> second_output_cases() {
  using enum DType;
  Cases cases;
  cases.add("joined second output of a residual sum", kF16, [](Sketch& s) {
    both_out(s, s.plus(s.convolve(s.image({2, 64, 13, 11}), 128, square(3)), s.image({2, 128, 13, 11})));
  });
  cases.add("joined second output of few, odd channels", kF16,
            [](Sketch& s) { both_out(s, s.convolve(s.image({1, 16, 9, 19}), 21, square(3))); });
  cases.add("joined second output of a pool", kF16,
            [](Sketch& s) { both_out(s, s.pool(s.image({2, 24, 9, 7}), {Reduction::kMax, square(3, 2)})); });
  cases.add("joined second output of a stem and its pool", kF16, [](Sketch& s) {
    both_out(s, s.pool(s.convolve(s.in({2, 3, 30, 38}), 64, square(7, 2)), {Reduction::kMax, square(3, 2)}));
  });
  cases.add("joined second output that upsamples, between concatenations of any size", kF16, [](Sketch& s) {
    const Dim n = s.symbol("n", 1, 2, 4), h = s.symbol("h", 1, 5, 40);
    const ValueId x = s.image({n, 64, h, 7}), y = s.relu(s.convolve(x, 64, square(1)));
    s.image_out(s.concat({enlarged(s, y, 2, 2), s.image({n, 16, h * 2, 14})}, 1));
    s.image_out(s.concat({x, y}, 1));
  });
  cases.add("joined second output that upsamples, and no first", kF16, [](Sketch& s) {
    s.image_out(s.pre_activated(enlarged(s, s.convolve(s.image({1, 136, 6, 11}), 192, square(1)), 3, 2)));
  });
  cases.add("joined second output in tf32", kF32,
            [](Sketch& s) { both_out(s, s.convolve(s.image({1, 36, 9, 9}), 72, square(1))); });
  cases.add("joined second output, over many tiles", kF16,
            [](Sketch& s) { both_out(s, s.convolve(s.image({30, 64, 31, 29}), 256, square(1))); });
  cases.add("joined second output of a bottleneck's end", kF16, [](Sketch& s) {
    const ValueId narrow = s.capped(s.convolve(s.image({2, 64, 13, 11}), 64, square(3)));
    both_out(s, s.plus(s.convolve(narrow, 256, square(1)), s.image({2, 256, 13, 11})));
  });
  cases.add("joined second output that upsamples a chain of few channels", kF16, [](Sketch& s) {
    const ValueId first = s.capped(s.convolve(s.image({2, 16, 11, 19}), 16, square(3)));
    const ValueId second = s.capped(s.convolve(first, 16, square(3)));
    s.image_out(s.pre_activated(enlarged(s, s.convolve(second, 32, square(1)), 2, 2)));
  });
  cases.add("joined second output that subsamples", kF16, [](Sketch& s) {
    const ValueId y = s.capped(s.convolve(s.image({2, 64, 13, 10}), 128, square(1)));
    s.image_out(y);
    shortcut_out(s, y, s.image({2, 16, 7, 5}));
  });
  cases.add("joined second output that subsamples within a bottleneck, of any size", kF16, [](Sketch& s) {
    const Dim n = s.symbol("n", 1, 2, 4), w = s.symbol("w", 1, 11, 40);
    const ValueId narrow = s.capped(s.convolve(s.image({n, 64, 12, w}), 64, square(3)));
    const ValueId y = s.capped(s.plus(s.convolve(narrow, 256, square(1)), s.image({n, 256, 12, w})));
    const ValueId next = s.capped(s.convolve(y, 32, square(1)));
    s.image_out(next);
    shortcut_out(s, y, s.capped(s.convolve(next, 32, square(3, 2))));
  });
  cases.add("joined chain with an upsampled side", kF16, [](Sketch& s) {
    const ValueId sums = s.convolve(s.image({2, 16, 10, 18}), 32, square(3));
    const ValueId first = s.capped(s.plus(sums, enlarged(s, s.image({2, 32, 5, 9}), 2, 2)));
    s.image_out(s.convolve(s.capped(s.convolve(first, 32, square(3))), 32, square(1)));
  });
  cases.add("an upsampled side, of any size", kF16, [](Sketch& s) {
    const Dim n = s.symbol("n", 1, 2, 4), w = s.symbol("w", 1, 5, 40);
    const ValueId sums = s.convolve(s.image({n, 32, 6, w * 3}), 64, square(1));
    s.image_out(s.relu(s.plus(sums, enlarged(s, s.image({n, 64, 3, w}), 2, 3))));
  });
  return cases.take();
}

}  // namespace tenon::testing
