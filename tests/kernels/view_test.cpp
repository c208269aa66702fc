#include "kernels/task/view.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "kernels/codegen/packing.h"

namespace tenon {
namespace {

/// Each element's offset, in row-major order.
std::vector<int64_t> offsets_of(const Shape& shape, const Shape& strides) {
  std::vector<int64_t> offsets = {0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<int64_t> next;
    for (const int64_t offset : offsets)
      for (int64_t i = 0; i < shape[axis].typical(); ++i) next.push_back(offset + i * strides[axis].typical());
    offsets = std::move(next);
  }
  return offsets;
}

Shape random_shape_of_360(std::mt19937& random) {
  Shape shape(1 + random() % 4, 1);
  for (const int factor : {2, 2, 2, 3, 3, 5}) {
    Dim& size = shape[random() % shape.size()];
    size = size * factor;
  }
  return shape;
}

TEST(View, ReshapedStridesShowTheSameElementsInTheSameOrder) {
  std::mt19937 random(1);
  int expressible = 0;
  for (int round = 0; round < 500; ++round) {
    const Shape from = random_shape_of_360(random), to = random_shape_of_360(random);
    std::vector<int> order = axis_range(0, static_cast<int>(from.size()));
    std::ranges::shuffle(order, random);
    const Shape strides = dense_strides(from, order, round % 2 == 0 ? 1 : 8);
    EXPECT_TRUE(reshaped_strides(from, row_major_strides(from), to));
    if (const std::optional<Shape> result = reshaped_strides(from, strides, to)) {
      ++expressible;
      EXPECT_EQ(offsets_of(to, *result), offsets_of(from, strides));
    }
  }
  EXPECT_GT(expressible, 100);
}

TEST(View, ChannelsLastMergesSymbolicPixelsButDoesNotFlatten) {
  const Dim n(Symbol{0, "n", 1, 2, 8}), h(Symbol{1, "h", 1, 5, 9});
  const Shape shape = {n, 16, h, 7}, strides = dense_strides(shape, channels_last(4));
  EXPECT_EQ(reshaped_strides(shape, strides, {n, 4, 4, h * 7}), (Shape{h * 112, 4, 1, 16}));
  EXPECT_FALSE(reshaped_strides(shape, strides, {n, h * 112}));
  EXPECT_EQ(max_extent({.shape = shape, .strides = strides}), 8 * 16 * 9 * 7);
}

TEST(Packing, PadsWithZerosAndConverts) {
  const View matrix = view_of_constant(tensor_from_doubles(DType::kF32, {2, 3}, std::vector<double>{1, 2, 3, 4, 5, 6}));
  const Tensor packed = pack(transposed(matrix, std::vector{1, 0}), DType::kF16, {3, 1}, 9);
  EXPECT_EQ(packed.dtype(), DType::kF16);
  EXPECT_EQ(to_doubles(packed), (std::vector<double>{1, 4, 0, 2, 5, 0, 3, 6, 0}));
}

TEST(Packing, Tf32RoundsToTheNearest) {
  Tensor values =
      tensor_from_doubles(DType::kF32, {4}, std::vector<double>{1 + 0x1p-11, 1 + 0x1p-12, -1 - 0x1.8p-11, HUGE_VAL});
  round_to_tf32(values);
  EXPECT_EQ(to_doubles(values), (std::vector<double>{1 + 0x1p-10, 1, -1 - 0x1p-10, HUGE_VAL}));
}

}  // namespace
}  // namespace tenon
