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

}  // namespace

std::vector<Case> projected_attention_cases() {
  Cases cases;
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
  return cases.take();
}

}  // namespace tenon::testing
