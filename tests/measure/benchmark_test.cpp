#include "measure/benchmark.h"

#include <gtest/gtest.h>

#include "compiler/check/trial_inputs.h"
#include "support/errors.h"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;

TEST(Benchmark, PercentilesInterpolate) {
  const std::vector<double> samples = {1, 2, 3, 7};
  EXPECT_EQ(percentile(samples, 50), 2.5);
  EXPECT_EQ(percentile(samples, 100), 7);
  EXPECT_EQ(percentile(std::vector{4.0}, 99), 4);
}

TEST(Benchmark, RandomInputsFollowASharedDimension) {
  const Symbol batch{0, "batch", 1, 2, 8};
  const Signature signature{{batch}, {{"a", DType::kF32, {Dim(batch), 3}}, {"b", DType::kI64, {Dim(batch)}}}};
  EXPECT_THAT(random_inputs(signature, {}).at("b").shape(), ElementsAre(2));
  EXPECT_THAT(random_inputs(signature, {{"a", {5, 3}}}).at("b").shape(), ElementsAre(5));
  error_of(ErrorCode::kInvalidArgument, [&] { random_inputs(signature, {{"a", {9, 3}}}); });
  error_of(ErrorCode::kInvalidArgument, [&] { random_inputs(signature, {{"c", {1}}}); });
}

}  // namespace
}  // namespace tenon::testing
