#include "ir/upsampling.h"

#include "passes/fixture.h"

namespace tenon::testing {
namespace {

class UpsampledParts : public Passes {
 protected:
  /// An input of `side` pixels a side once each is repeated.
  ValueId enlarged(int64_t channels, int64_t side, int64_t factor) {
    const ValueId x = b.input(format("x{}", graph.inputs.size()), kF32, {2, channels, side / factor, side / factor});
    if (factor == 1) return x;
    return b.add(Map{repeating_fetch(0, kF32, {1, 1, factor, factor})}, {x}, kF32, {2, channels, side, side});
  }
  std::string kernels_of_product(const std::vector<ValueId>& parts, int64_t filters = 4) {
    const ValueId joined = b.concat(parts, 1);
    const ValueId w = constant({filters, graph[joined].shape[1].constant(), 1, 1});
    return kernels_after(prepare_for_fp16,
                         with(ScalarOp::kMax, b.conv(joined, w, constant({filters}), {Window(2)}), 0));
  }
};

TEST_F(UpsampledParts, AreMultipliedAtTheirOwnSizes) {
  EXPECT_EQ(kernels_of_product({enlarged(16, 256, 2), enlarged(3, 256, 1), enlarged(17, 256, 4)}),
            "conv conv conv map");
}

TEST_F(UpsampledParts, LeaveOneAtTheFullSize) {
  EXPECT_EQ(kernels_of_product({enlarged(16, 256, 2), enlarged(16, 256, 4)}), "map conv conv map");
}

TEST_F(UpsampledParts, TakeTheirMapsWithThem) {
  EXPECT_EQ(kernels_of_product({with(ScalarOp::kMax, enlarged(16, 256, 2), 0), enlarged(3, 256, 1)}),
            "map conv conv map");
  EXPECT_EQ(graph[first<Map>().output()].shape, (Shape{2, 16, 128, 128}));
}

TEST_F(UpsampledParts, StayIfTheyAreSmall) {
  EXPECT_EQ(kernels_of_product({enlarged(16, 16, 2), enlarged(3, 16, 1)}), "map concat conv map");
}

TEST(Repeats, AreOnlyThoseThatFillTheOutputExactly) {
  const Expr doubling = repeating_fetch(0, kF32, {1, 2});
  EXPECT_EQ(repeats_of(doubling, {3, 4}, {3, 8}), (std::vector<int64_t>{1, 2}));
  EXPECT_FALSE(repeats_of(doubling, {3, 4}, {3, 9}));
  EXPECT_FALSE(repeats_of(doubling, {3, 4}, {2, 8}));
  EXPECT_FALSE(repeats_of(repeating_fetch(0, kF32, {1, 1}), {3, 4}, {3, 4}));
  EXPECT_FALSE(before_upsampling(doubling + cast(Expr::index(1), kF32), 0, {3, 4}, {3, 8}));
}

}  // namespace
}  // namespace tenon::testing
