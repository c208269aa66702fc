#include <cmath>

#include "cpu/fixture.h"

namespace tenon::testing {
namespace {

TEST_F(Cpu, NormTakesAnyAxes) {
  const Operand x = operand({3, 5, 7});
  for (const Norm& norm : {Norm{{2}, 1e-5}, Norm{{1}, 0.5, false}, Norm{{0, 2}, 1e-12}}) {
    const auto element = [&](const Sizes& p) {
      double count = 0, sum = 0, squares = 0;
      for_each_position(x.shape, [&](Sizes q) {
        const double value = x[q];
        for (const int axis : norm.axes) q[axis] = p[axis];
        if (q == p) count += 1, sum += value, squares += value * value;
      });
      const double mean = norm.center ? sum / count : 0;
      return (x[p] - mean) / std::sqrt(squares / count - mean * mean + norm.epsilon);
    };
    expect_elements(b.norm(x.id, norm), element, 2e-7);
  }
}

TEST_F(Cpu, AttentionBroadcastsItsMask) {
  const Operand q = operand({2, 3, 67, 4}), k = operand({2, 3, 5, 4}, DType::kF16), v = operand({2, 3, 5, 2});
  for (const Sizes& shape : {Sizes{2, 1, 1, 5}, Sizes{1, 3, 67, 5}, Sizes{2, 3, 67, 1}}) {
    const Operand mask = operand(shape);
    const auto element = [&](const Sizes& p) {
      double total = 0, sum = 0;
      for (int64_t key = 0; key < 5; ++key) {
        double score = mask[{p[0], p[1], p[2], key}];
        for (int64_t d = 0; d < 4; ++d) score += 0.25 * q[{p[0], p[1], p[2], d}] * k[{p[0], p[1], key, d}];
        total += std::exp(score);
        sum += std::exp(score) * v[{p[0], p[1], key, p[3]}];
      }
      return sum / total;
    };
    expect_elements(b.attention(q.id, k.id, v.id, mask.id, {.scale = 0.25}), element, 5e-7);
  }
}

TEST_F(Cpu, AttentionToNothingIsNanOrZero) {
  const ValueId x = b.constant(tensor_from_doubles(DType::kF32, {1, 1, 2, 1}, std::vector{1.0, 3.0}));
  const ValueId mask = b.constant(tensor_from_doubles(DType::kF32, {1, 1, 2, 1}, std::vector{-HUGE_VAL, -3e38}));
  using ::testing::ElementsAre;
  EXPECT_THAT(to_doubles(result(b.attention(x, x, x, mask, {}))), ElementsAre(::testing::IsNan(), 2));
  EXPECT_THAT(to_doubles(result(b.attention(x, x, x, mask, {.zero_masked_rows = true}))), ElementsAre(0, 2));
  const ValueId none = operand({1, 1, 0, 1}).id;
  EXPECT_THAT(to_doubles(result(b.attention(x, none, none, std::nullopt, {}))), ElementsAre(0, 0));
  EXPECT_THROW(b.attention(x, x, none, std::nullopt, {}), Error);
}

}  // namespace
}  // namespace tenon::testing
