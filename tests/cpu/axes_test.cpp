// Scan, Sort and Scatter, against results worked out by hand.
#include "cpu/fixture.h"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;

TEST_F(Cpu, ScansRunBothWaysAndMayLeaveOutTheOwnElement) {
  const ValueId x = list(DType::kF16, {1, 2, 3, 4});
  EXPECT_THAT(to_doubles(result(b.scan(x, {0}))), ElementsAre(1, 3, 6, 10));
  EXPECT_THAT(to_doubles(result(b.scan(x, {0, Reduction::kSum, true, true}))), ElementsAre(9, 7, 4, 0));
  EXPECT_THAT(to_doubles(result(b.scan(x, {0, Reduction::kProduct, true}))), ElementsAre(1, 1, 2, 6));
  EXPECT_THAT(to_doubles(result(b.scan(b.reshape(x, {2, 2}), {0}))), ElementsAre(1, 2, 4, 6));
  EXPECT_THAT(to_doubles(result(b.scan(list(DType::kU8, {200, 100}), {0}))), ElementsAre(200, 44));
}

TEST_F(Cpu, SortsAreStableAndPlaceNan) {
  const ValueId x = list(DType::kF32, {0, NAN, -1, -0.0, INFINITY, -1});
  EXPECT_THAT(to_integers(result(b.sort(x, {0}, 6))), ElementsAre(2, 5, 0, 3, 4, 1));
  EXPECT_THAT(to_integers(result(b.sort(x, {0, true}, 5))), ElementsAre(1, 4, 0, 3, 2));
  EXPECT_THAT(to_integers(result(b.sort(x, {0, false, true}, 2))), ElementsAre(1, 2));
  EXPECT_THAT(to_integers(result(b.sort(b.reshape(list(DType::kI8, {3, 1, 2, 5}), {2, 2}), {0}, 1))),
              ElementsAre(1, 0));
  EXPECT_THAT(to_integers(result(b.sort(list(DType::kF32, {}), {0}, 1))), ElementsAre(0));
  EXPECT_THROW(b.sort(x, {0}, 7), Error);
}

TEST_F(Cpu, ScattersDropWhatIsOutOfRangeAndLetTheLastUpdateWin) {
  const ValueId data = list(DType::kI32, {10, 20, 30}), updates = list(DType::kI32, {1, 2, 3, 4, 5});
  const ValueId indices = list(DType::kI64, {0, -1, 3, -4, -3});
  const auto scattered = [&](std::optional<Reduction> how) {
    return to_integers(result(b.scatter(data, indices, updates, {0, how})));
  };
  EXPECT_THAT(scattered(std::nullopt), ElementsAre(5, 20, 2));
  EXPECT_THAT(scattered(Reduction::kSum), ElementsAre(16, 20, 32));
  EXPECT_THAT(scattered(Reduction::kProduct), ElementsAre(50, 20, 60));
  EXPECT_THAT(scattered(Reduction::kMin), ElementsAre(1, 20, 2));
  EXPECT_THAT(to_integers(result(b.scatter(data, indices, list(DType::kI32, {7}), {0, Reduction::kSum}))),
              ElementsAre(24, 20, 37));
  EXPECT_THROW(b.scatter(data, indices, data, {0}), Error);
}

}  // namespace
}  // namespace tenon::testing
