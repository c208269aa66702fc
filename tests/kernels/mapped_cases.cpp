// Maps before a 1x1 convolution.
#include "ir/quantization.h"
#include "kernels/sketch.h"

namespace tenon::testing {

std::vector<Case> mapped_cases() {
  Cases cases;
  cases.add("joined map of a batch norm", DType::kF16, [](Sketch& s) {
    s.image_out(s.relu(s.convolve(s.pre_activated(s.image({2, 160, 13, 11})), 128, square(1))));
  });
  cases.add("joined map, deep, of one pixel more than a tile", DType::kF16,
            [](Sketch& s) { s.out(s.convolve(s.pre_activated(s.image({1, 1064, 1, 17})), 35, square(1), 1, false)); });
  cases.add("joined map of a gate, of any size, with a residual", DType::kF16, [](Sketch& s) {
    const Dim n = s.symbol("n", 1, 3, 8), h = s.symbol("h", 1, 7, 30);
    const ValueId gated =
        s.elementwise({s.image({n, 96, h, 9}), s.image({n, 96, 1, 1})}, [](auto v) { return v[0] * v[1]; });
    s.image_out(s.plus(s.convolve(gated, 24, square(1)), s.image({n, 24, h, 9})));
  });
  cases.add("joined map of an unaligned slice, with infinities and NaNs", DType::kF16, [](Sketch& s) {
    s.spoilt = true;
    s.image_out(s.convolve(s.slice(s.image({2, 116, 9, 7}), 1, 58, 58), 58, square(1)));
  });
  cases.add("joined map of channels by a table", DType::kF16, [](Sketch& s) {
    std::vector<Expr> position = {Expr::index(0), Expr::index(1), Expr::index(2), Expr::index(3)};
    position[1] = cast(Expr::fetch(1, DType::kI32, {position[1]}), DType::kI64);
    const std::vector<ValueId> inputs = {s.image({2, 174, 7, 5}),
                                         s.constant(random_tensor(DType::kI32, {58}, 1, 0, 173))};
    const ValueId picked = s.add(Map{Expr::fetch(0, s.dtype, position)}, inputs, s.dtype, {2, 58, 7, 5});
    s.image_out(s.convolve(picked, 58, square(1)));
  });
  cases.add("joined map over many tiles", DType::kF16,
            [](Sketch& s) { s.image_out(s.convolve(s.pre_activated(s.image({30, 200, 31, 29})), 136, square(1))); });
  cases.add("joined map of odd channels", DType::kBF16,
            [](Sketch& s) { s.out(s.convolve(s.pre_activated(s.in({2, 13, 5, 7})), 17, square(1))); });
  cases.add("joined map in tf32", DType::kF32,
            [](Sketch& s) { s.image_out(s.convolve(s.pre_activated(s.image({1, 100, 9, 9})), 72, square(1))); });
  cases.add("joined map of bytes and a stem, channels last, of any size", DType::kF16, [](Sketch& s) {
    const ValueId bytes = s.input("bytes", DType::kU8, {2, s.symbol("h", 4, 19, 64), 35, 3});
    const ValueId pixels = s.elementwise({s.cast(bytes, s.dtype), s.weights({1, 1, 1, 3})},
                                         [](auto v) { return (v[0] - v[1] - v[0].like(1)) / v[0].like(4); });
    s.image_out(s.convolve(s.transpose(pixels, {0, 3, 1, 2}), 24, square(3, 2)));
  });
  cases.add("joined map that rounds, a stem and its pool", DType::kF16, [](Sketch& s) {
    const ValueId pixels = s.elementwise({s.in({2, 3, 30, 38}), s.weights({1, 3, 1, 1})}, [](auto v) {
      return cast(nearest(v[0] * v[0].like(1.5) + v[0].like(1), DType::kU8), DType::kF32) * v[1];
    });
    s.image_out(s.pool(s.relu(s.convolve(pixels, 64, square(7, 2))), {Reduction::kMax, square(3, 2)}));
  });
  return cases.take();
}

}  // namespace tenon::testing
