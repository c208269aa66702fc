#include "ir/quantization.h"
#include "kernels/sketch.h"

namespace tenon::testing {

std::vector<Case> joined_cases() {
  Cases cases;
  cases.add("joined stem 7x7 and pool", DType::kF16, [](Sketch& s) {
    const ValueId y = s.relu(s.convolve(s.in({3, 3, 125, 270}), 64, square(7, 2)));
    s.image_out(s.pool(y, {Reduction::kMax, square(3, 2)}));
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
  return cases.take();
}

}  // namespace tenon::testing
