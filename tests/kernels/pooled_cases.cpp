#include "ir/quantization.h"
#include "kernels/sketch.h"

namespace tenon::testing {
namespace {

ValueId halved(Sketch& s, ValueId x, Reduction reduction = Reduction::kMax) {
  return s.pool(x, {reduction, Window(2, {2, 2})});
}

}  // namespace

std::vector<Case> pooled_stem_cases() {
  Cases cases;
  cases.add("joined stem 7x7 and pool", DType::kF16, [](Sketch& s) {
    const ValueId y = s.relu(s.convolve(s.in({3, 3, 125, 270}), 64, square(7, 2)));
    s.image_out(s.pool(y, {Reduction::kMax, square(3, 2)}));
  });
  cases.add("joined stem and pool, with infinities and NaNs", DType::kF16, [](Sketch& s) {
    s.spoilt = true;
    s.image_out(s.pool(s.relu(s.convolve(s.in({1, 3, 61, 150}), 24, square(7, 2))), {Reduction::kMax, square(3, 2)}));
  });
  cases.add("joined stem 3x3 and pool 2x2, of any size", DType::kBF16, [](Sketch& s) {
    const ValueId x = s.image({s.symbol("n", 1, 2, 4), 4, s.symbol("h", 8, 37, 64), s.symbol("w", 8, 71, 99)});
    const ValueId y = s.convolve(x, 70, {{3, 1, 1, 1, 1}, {3, 2, 1, 0, 0}}, 1, false);
    const ValueId pooled = s.pool(y, {Reduction::kMax, Window(2, {2, 2})});
    s.out(s.plus(pooled, s.in({1, 70, 1, 1})));
  });
  cases.add("joined stem and pool of bytes, over many tiles", DType::kF16, [](Sketch& s) {
    const ValueId y = s.convolve(s.in({70, 1, 90, 66}), 24, square(5, 2));
    const Expr steps = nearest(Expr::input(0, s.dtype) * Expr::constant(DType::kF32, 40), DType::kU8);
    s.image_out(
        s.pool(s.add(Map{steps}, {y}, DType::kU8, s.shape_of(y)), {Reduction::kMax, {{3, 2}, {2, 2, 1, 1, 1}}}));
  });
  cases.add("joined small stem and pool", DType::kF16, [](Sketch& s) {
    s.image_out(s.pool(s.relu(s.convolve(s.in({1, 3, 21, 262}), 16, square(3, 2))), {Reduction::kMax, square(3, 2)}));
  });
  return cases.take();
}

std::vector<Case> pooled_patch_cases() {
  Cases cases;
  cases.add("joined 3x3 and pool, over many patches", DType::kF16,
            [](Sketch& s) { s.image_out(halved(s, s.relu(s.convolve(s.image({9, 32, 96, 104}), 64, square(3))))); });
  cases.add("joined 3x3 and pool of odd sizes, with infinities and NaNs", DType::kF16, [](Sketch& s) {
    s.spoilt = true;
    s.image_out(halved(s, s.convolve(s.image({2, 16, 19, 27}), 44, square(3))));
  });
  cases.add("joined strided 3x3 and mean, with sides, of any size", DType::kBF16, [](Sketch& s) {
    const ValueId x = s.image({s.symbol("n", 1, 2, 4), 24, s.symbol("h", 8, 37, 64), s.symbol("w", 8, 70, 99)});
    const ValueId y = s.convolve(x, 48, square(3, 2));
    s.out(s.plus(halved(s, s.capped(s.plus(y, s.in({1, 48, 1, 1}))), Reduction::kMean), s.in({1, 48, 1, 1})));
  });
  cases.add("joined 3x3 and pool, with a skip connection into a concatenation", DType::kF32, [](Sketch& s) {
    const ValueId y = s.relu(s.convolve(s.image({2, 16, 30, 22}), 32, square(3)));
    s.image_out(halved(s, y));
    s.image_out(s.convolve(s.concat({s.image({2, 16, 30, 22}), y}, 1), 16, square(1, 2)));
  });
  cases.add("joined 3x3 and pool of bytes", DType::kF16, [](Sketch& s) {
    const ValueId y = s.convolve(s.image({2, 16, 24, 18}), 64, square(3));
    const Expr steps = nearest(Expr::input(0, s.dtype) * Expr::constant(DType::kF32, 8), DType::kI8);
    s.image_out(halved(s, s.add(Map{steps}, {y}, DType::kI8, s.shape_of(y))));
  });
  return cases.take();
}

}  // namespace tenon::testing
