#include "base/tensor.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "support/errors.h"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;

Tensor doubles(const std::vector<double>& values) {
  return tensor_from_doubles(DType::kF64, {std::ssize(values)}, values);
}

TEST(DTypes, AreFoundByNumberAndName) {
  int found = 0;
  for (int number = -1; number < 300; ++number) {
    const std::optional<DType> dtype = dtype_from_number(number);
    if (!dtype) continue;
    ++found;
    EXPECT_EQ(dtype_from_name(name_of(*dtype)), dtype);
    EXPECT_EQ(visit_dtype(*dtype, [](auto element) { return static_cast<int>(sizeof element); }), size_of(*dtype));
    EXPECT_EQ(is_float(*dtype) + is_integer(*dtype) + (*dtype == DType::kBool), 1);
  }
  EXPECT_EQ(found, 14);
  EXPECT_FALSE(dtype_from_name("float"));
}

/// Every finite value survives a round trip, and the point halfway to the next goes to the even one of the two.
template <class Narrow>
void expect_nearest_even(uint16_t infinity) {
  const auto value_of = [](int bits) { return static_cast<float>(std::bit_cast<Narrow>(static_cast<uint16_t>(bits))); };
  for (int bits = 0; bits + 1 < infinity; ++bits) {
    const float value = value_of(bits), halfway = value + (value_of(bits + 1) - value) / 2;
    ASSERT_EQ(Narrow(value).bits, bits);
    ASSERT_EQ(Narrow(-value).bits, bits | 0x8000);
    ASSERT_EQ(Narrow(halfway).bits, bits + bits % 2);
    ASSERT_EQ(Narrow(std::nextafter(halfway, 0.0F)).bits, bits);
    ASSERT_EQ(Narrow(std::nextafter(halfway, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(Narrow(std::numeric_limits<float>::max()).bits, infinity);
  EXPECT_EQ(value_of(infinity), INFINITY);
  EXPECT_TRUE(std::isnan(static_cast<float>(Narrow(NAN))));
}

TEST(DTypes, HalfRoundsToNearestEven) {
  expect_nearest_even<Half>(0x7C00);
  EXPECT_EQ(Half(1).bits, 0x3C00);
  EXPECT_EQ(Half(0x1p-24F).bits, 1);
  EXPECT_EQ(Half(65519).bits, 0x7BFF);
  EXPECT_EQ(Half(65520).bits, 0x7C00);
}

TEST(DTypes, BFloat16RoundsToNearestEven) {
  expect_nearest_even<BFloat16>(0x7F80);
  EXPECT_EQ(BFloat16(1).bits, 0x3F80);
}

TEST(Tensors, StartAsZerosAndShareWhenReshaped) {
  const Tensor tensor(DType::kI16, {2, 2});
  EXPECT_THAT(to_integers(tensor), ElementsAre(0, 0, 0, 0));
  EXPECT_EQ(tensor.reshaped({4}).data(), tensor.data());
  EXPECT_EQ(describe(tensor), "int16[2, 2]");
  EXPECT_EQ(Tensor(DType::kF32, {}).count(), 1);
  EXPECT_EQ(Tensor().count(), 0);
}

TEST(Tensors, RefuseImpossibleSizes) {
  error_of(ErrorCode::kInvalidArgument, [] { return Tensor(DType::kF32, {2, -1}); });
  error_of(ErrorCode::kInvalidArgument, [] { return Tensor(DType::kF32, {1LL << 40, 1LL << 40}); });
  error_of(ErrorCode::kOutOfMemory, [] { return Tensor(DType::kF32, {1LL << 50}); });
  error_of(ErrorCode::kInvalidArgument, [] { return Tensor(DType::kF32, {4}).reshaped({5}); });
  error_of(ErrorCode::kInvalidArgument, [] { return Tensor(DType::kF32, {4}).elements<double>().size(); });
}

TEST(Tensors, Convert) {
  using Limits = std::numeric_limits<int64_t>;
  EXPECT_THAT(to_integers(doubles({-1.9, 1.9, NAN, 1e30, -INFINITY})),
              ElementsAre(-1, 1, 0, Limits::max(), Limits::min()));
  EXPECT_THAT(to_integers(convert(doubles({257, -1}), DType::kU8)), ElementsAre(1, 255));
  EXPECT_THAT(to_integers(convert(doubles({0, 0.25, -3}), DType::kBool)), ElementsAre(0, 1, 1));
}

TEST(Tensors, EveryHalfWidensExactlyAtAnyAlignment) {
  std::vector<uint16_t> halves(0x10000);
  std::iota(halves.begin(), halves.end(), 0);
  std::vector<float> floats(halves.size() + 1, 7);
  convert(DType::kF16, reinterpret_cast<const std::byte*>(&halves[1]), DType::kF32,
          reinterpret_cast<std::byte*>(&floats[1]), std::ssize(halves) - 1);
  for (size_t i = 1; i < halves.size(); ++i) {
    const auto expected = static_cast<float>(std::bit_cast<Half>(halves[i]));
    if (std::isnan(expected))
      ASSERT_TRUE(std::isnan(floats[i])) << i;
    else
      ASSERT_EQ(std::bit_cast<uint32_t>(floats[i]), std::bit_cast<uint32_t>(expected)) << i;
  }
  EXPECT_EQ(floats.back(), 7);
}

TEST(Tensors, AreRandomWithinBoundsAndBySeed) {
  const auto draw = [](uint64_t seed) { return to_integers(random_tensor(DType::kI8, {200}, seed, -2, 2)); };
  EXPECT_EQ(draw(1), draw(1));
  EXPECT_NE(draw(1), draw(2));
  EXPECT_THAT(draw(1), ::testing::Each(::testing::AnyOf(-2, -1, 0, 1, 2)));
  EXPECT_THAT(draw(1), ::testing::IsSupersetOf({-2, 2}));
}

TEST(Tensors, RelativeError) {
  EXPECT_DOUBLE_EQ(relative_error(doubles({3, 5}), doubles({3, 4})), 0.2);
  EXPECT_EQ(relative_error(doubles({NAN, INFINITY}), doubles({NAN, INFINITY})), 0);
  EXPECT_EQ(relative_error(doubles({NAN}), doubles({1})), INFINITY);
  EXPECT_EQ(relative_error(doubles({1}), doubles({1, 1})), INFINITY);
}

TEST(Float8, RoundsToTheNearestEvenAndSaturates) {
  const auto value = [](int bits) { return static_cast<float>(std::bit_cast<Float8>(static_cast<uint8_t>(bits))); };
  EXPECT_EQ(value(1), 0x1p-9F);
  EXPECT_EQ(value(0xFE), -448);
  for (int bits = 0; bits < 0x7E; ++bits) {
    const float middle = (value(bits) + value(bits + 1)) / 2;
    EXPECT_EQ(Float8(value(bits)).bits, bits);
    EXPECT_EQ(Float8(middle).bits, bits + bits % 2);
    EXPECT_EQ(Float8(-std::nextafter(middle, 1000.0F)).bits, 0x80 + bits + 1);
  }
  EXPECT_EQ(Float8(INFINITY).bits, 0x7E);
  EXPECT_TRUE(std::isnan(static_cast<float>(Float8(NAN))));
}

}  // namespace
}  // namespace tenon::testing
