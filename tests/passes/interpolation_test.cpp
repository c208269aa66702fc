#include "passes/fixture.h"
#include "passes/gpu_passes.h"

namespace tenon::testing {
namespace {

class InterpolatedParts : public Passes {
 protected:
  using Blend = std::function<Expr(const Expr& left, const Expr& right, const Expr& share)>;

  static Expr linear(const Expr& left, const Expr& right, const Expr& share) {
    const Expr is_zero = apply(ScalarOp::kEqual, share, share.like(0));
    return left * (share.like(1) - share) + select(is_zero, share, right * share);
  }

  /// An image whose lines are made four times as long.
  ValueId stretched(const Blend& blend) {
    const ValueId x = b.input(format("x{}", graph.inputs.size()), kF32, {1, 16, 256, 64});
    const Expr four = Expr::integer(4), left = Expr::index(3) / four;
    const auto tap = [](const Expr& at) {
      return Expr::fetch(0, kF32, {Expr::index(0), Expr::index(1), Expr::index(2), at});
    };
    const Expr share = cast(Expr::index(3) - left * four, kF32) / Expr::constant(kF32, 4);
    return b.add(Map{blend(tap(left), tap(left + Expr::integer(1)), share)}, {x}, kF32, {1, 16, 256, 256});
  }

  std::string kernels_of_head(const std::vector<Blend>& blends) {
    std::vector<ValueId> parts;
    parts.reserve(blends.size() + 1);
    for (const Blend& blend : blends) parts.push_back(stretched(blend));
    parts.insert(parts.begin() + 1, b.input("fine", kF32, {1, 3, 256, 256}));
    const ValueId joined = b.concat(parts, 1);
    const ValueId weights = constant({2, graph[joined].shape[1].constant(), 1, 1});
    return kernels_after([](Graph& one) { convolve_before_interpolating(one), optimize(one); },
                         b.conv(joined, weights, constant({2}), {Window(2)}));
  }
};

TEST_F(InterpolatedParts, AreMultipliedAtTheirOwnSizes) {
  EXPECT_EQ(kernels_of_head({linear, linear}), "conv conv conv map");
}

TEST_F(InterpolatedParts, StayIfTheyAreNotLinearOrDifferByChannel) {
  const std::vector<Blend> others = {
      [](const Expr& left, const Expr& right, const Expr& share) { return linear(left, right, share) + share; },
      [](const Expr& left, const Expr& right, const Expr&) { return max(left, right); },
      [](const Expr& left, const Expr& right, const Expr&) { return left * right; },
      [](const Expr& left, const Expr& right, const Expr& share) {
        return linear(left, right, share * cast(Expr::index(1), kF32));
      },
      [](const Expr& left, const Expr&, const Expr& share) { return select(share < share.like(0.5), share, left); }};
  EXPECT_EQ(kernels_of_head(others), "map map map map map concat conv");
}

}  // namespace
}  // namespace tenon::testing
