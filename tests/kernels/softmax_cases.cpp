// A short softmax, and the sum that weighs it.
#include "kernels/sketch.h"

namespace tenon::testing {
namespace {

ValueId weighed_mean(Sketch& s, ValueId x, int axis, ValueId weights) {
  return s.reduce(s.elementwise({s.softmax(x, axis), weights}, [](auto v) { return v[0] * v[1] + v[0]; }),
                  Reduction::kSum, {axis});
}

}  // namespace

std::vector<Case> summed_softmax_cases() {
  Cases cases;
  cases.add("joined sum of a softmax of adjacent bins", DType::kF16, [](Sketch& s) {
    const ValueId x = s.transpose(s.in({s.symbol("n", 1, 2, 3), 37, 4, 16}), {0, 2, 3, 1});
    s.out(weighed_mean(s, x, 2, s.weights({16, 1})));
  });
  cases.add("joined sum of a softmax of bins apart, with sides, infinities and NaNs", DType::kF32, [](Sketch& s) {
    const ValueId weights = s.in({3, 17, 43}), side = s.in({43});
    s.spoilt = true;
    s.out(s.plus(weighed_mean(s, s.in({3, 17, 43}), 1, weights), side));
  });
  return cases.take();
}

}  // namespace tenon::testing
