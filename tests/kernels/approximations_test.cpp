#include "kernels/codegen/approximations.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numbers>

#include "compiler/schedule.h"
#include "kernels/device/quick_math.cuh"
#include "kernels/sketch.h"
#include "kernels/task/families.h"

namespace tenon::testing {
namespace {

bool is_taken_for_gelu(const Expr& expr) {
  const std::vector<TapeStep> tape = to_tape(expr);
  return approximation(tape, tape.back()).value_or("").starts_with("quick::gelu");
}

TEST(Approximations, GeluIsFoundInAnyOrderAndItsLookalikesAreNot) {
  const Expr x = Expr::input(0, DType::kF32), other = Expr::input(1, DType::kF32);
  const Expr one = x.like(1), half = x.like(0.5), root = x.like(std::numbers::sqrt2);
  const Expr erf = apply(ScalarOp::kErf, x / root);
  EXPECT_TRUE(is_taken_for_gelu(x * (erf + one) * half));
  EXPECT_TRUE(is_taken_for_gelu(half * x * (one + apply(ScalarOp::kErf, x * x.like(std::numbers::sqrt2 / 2)))));
  EXPECT_TRUE(is_taken_for_gelu((erf + one) / x.like(2) * x));
  EXPECT_FALSE(is_taken_for_gelu(x * (erf + one)));
  EXPECT_FALSE(is_taken_for_gelu(other * (erf + one) * half));
  EXPECT_FALSE(is_taken_for_gelu(x * (erf + half) * half));
  EXPECT_FALSE(is_taken_for_gelu(x * (apply(ScalarOp::kErf, x / x.like(1.4)) + one) * half));
  EXPECT_FALSE(is_taken_for_gelu(x * x * (erf + one) * half));
}

TEST(Approximations, GeluFollowsAProductInTf32ButNotAnExactOne) {
  for (const Precision precision : {Precision::kTf32, Precision::kFp32}) {
    Cases cases(precision);
    cases.add("gelu", DType::kF32, [](Sketch& s) {
      s.out(s.elementwise({s.matmul(s.in({200, 64}), s.weights({64, 64}))}, [](auto v) {
        return v[0] * (apply(ScalarOp::kErf, v[0] / v[0].like(std::numbers::sqrt2)) + v[0].like(1)) * v[0].like(0.5);
      }));
    });
    const Target target = target_for("sm_90a", KernelSet::kBest);
    const Schedule schedule = make_schedule(cases.take()[0].graph, target);
    const std::string source = candidates_for(schedule.groups.back(), target).front().generate().source;
    EXPECT_EQ(source.find("quick::gelu") != std::string::npos, precision == Precision::kTf32);
  }
}

TEST(Approximations, GeluKeepsItsBound) {
  for (int i = -30000; i <= 30000; ++i) {
    const float x = static_cast<float>(i) / 1000;
    const double exact = x * std::erfc(-x / std::numbers::sqrt2) / 2;
    ASSERT_NEAR(device::quick::gelu(x), exact, 1e-6 * std::max(1.0, exact)) << x;
  }
  EXPECT_EQ(device::quick::gelu(INFINITY), INFINITY);
  EXPECT_TRUE(std::isnan(device::quick::gelu(NAN)));
}

}  // namespace
}  // namespace tenon::testing
