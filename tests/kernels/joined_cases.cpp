#include "ir/quantization.h"
#include "kernels/sketch.h"

namespace tenon::testing {
namespace {

/// Attention over the thirds of `all`, which is [sequence, 3 * head, token, depth].
ValueId attend_to_thirds(Sketch& s, ValueId all, std::optional<ValueId> mask, const Attention& attention) {
  const int64_t heads = s.shape_of(all)[1].constant() / 3;
  const auto part = [&](int i) { return s.slice(all, 1, heads * i, heads); };
  return s.transpose(s.attention(part(0), part(1), part(2), mask, attention), {0, 2, 1, 3});
}

ValueId project(Sketch& s, const Shape& shape, int64_t heads, int64_t size, bool bias) {
  ValueId y = s.matmul(s.in(shape), s.weights({shape[2].constant(), 3 * heads * size}));
  if (bias) y = s.plus(y, s.weights({3 * heads * size}));
  return s.reshape(y, {shape[0], shape[1], 3 * heads, size});
}

void add_projected_attentions(Cases& cases) {
  cases.add("joined projection and attention with a mask, over many tiles", DType::kF16, [](Sketch& s) {
    const ValueId all = s.transpose(project(s, {101, 128, 328}, 3, 64, true), {0, 2, 1, 3});
    s.out(attend_to_thirds(s, all, s.in({101, 1, 1, 128}), {0.125}));
  });
  cases.add("joined projection and attention, of any length", DType::kBF16, [](Sketch& s) {
    const Shape shape = {s.symbol("n", 1, 70, 80), s.symbol("tokens", 1, 77, 100), 40};
    const ValueId y = attend_to_thirds(s, s.transpose(project(s, shape, 2, 32, false), {0, 2, 1, 3}), {}, {0.25});
    s.out(s.plus(y, s.in({1, 1, 2, 32})));
  });
  cases.add("joined projection and attention in windows", DType::kF16, [](Sketch& s) {
    const ValueId all = s.transpose(project(s, {301, 49, 96}, 3, 32, true), {0, 2, 1, 3});
    s.out(attend_to_thirds(s, all, s.weights({1, 3, 49, 49}), {0.25}));
  });
  cases.add("joined projection and attention, with the tokens outermost", DType::kF16, [](Sketch& s) {
    const ValueId all = s.transpose(project(s, {s.symbol("tokens", 1, 50, 128), 3, 64}, 2, 64, true), {1, 2, 0, 3});
    s.out(attend_to_thirds(s, all, {}, {0.125}));
  });
  cases.add("joined projection and attention of one short sequence", DType::kF16, [](Sketch& s) {
    s.out(attend_to_thirds(s, s.transpose(project(s, {1, 7, 72}, 1, 64, true), {0, 2, 1, 3}), {}, {0.125}));
  });
}

}  // namespace

std::vector<Case> joined_cases() {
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
  add_projected_attentions(cases);
  return cases.take();
}

}  // namespace tenon::testing
