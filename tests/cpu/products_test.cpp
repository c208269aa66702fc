// Convolutions, pools and matrix products.
#include "cpu/fixture.h"
#include "cpu/gemm.h"

namespace tenon::testing {
namespace {

class Windows : public Cpu {
 protected:
  /// Also appends the input's sizes to `shape`.
  Window random_window(Sizes& shape) {
    Window window(dice.between(0, 3));
    for (WindowAxis& axis : window) {
      axis = {dice.between(1, 3), dice.between(1, 3), dice.between(1, 2), dice.between(-1, 3), dice.between(-1, 3)};
      if (dice.one_in(4)) axis = {};
      shape.push_back(dice.between(0, 7));
    }
    return window;
  }

  /// Calls `body(tap, input position, whether inside x, whether inside x or its padding)`.
  static void for_each_tap(const Window& window, const Operand& x, const Sizes& output,
                           const std::function<void(const Sizes&, Sizes, bool, bool)>& body) {
    Sizes box = {1, 1};
    for (const WindowAxis& axis : window) box.push_back(axis.size);
    for_each_position(box, [&](const Sizes& tap) {
      Sizes at = output;
      bool inside = true, padded = true;
      for (size_t i = 2; i < at.size(); ++i) {
        const WindowAxis& axis = window[i - 2];
        at[i] = output[i] * axis.stride - axis.pad_before.constant() + tap[i] * axis.dilation;
        inside = inside && at[i] >= 0 && at[i] < x.shape[i];
        padded = padded && at[i] < x.shape[i] + axis.pad_after.constant();
      }
      body(tap, at, inside, padded);
    });
  }

  void check_conv(const Sizes& shape, int64_t filters, const Conv& conv, DType dtype = DType::kF32) {
    const int64_t channels = shape[1] / conv.groups;
    Sizes weights_shape = {filters, channels};
    for (const WindowAxis& axis : conv.window) weights_shape.push_back(axis.size);
    const Operand x = operand(shape, dtype), w = operand(weights_shape, dtype), bias = operand({filters}, dtype);
    const bool biased = dice.one_in(2);
    expect_elements(b.conv(x.id, w.id, biased ? std::optional(bias.id) : std::nullopt, conv), [&](const Sizes& p) {
      double sum = biased ? bias[{p[1]}] : 0;
      for_each_tap(conv.window, x, p, [&](Sizes tap, Sizes at, bool inside, bool) {
        for (tap[0] = p[1]; inside && tap[1] < channels; ++tap[1]) {
          at[1] = p[1] / (filters / conv.groups) * channels + tap[1];
          sum += x[at] * w[tap];
        }
      });
      return sum;
    });
  }
};

TEST_F(Windows, ConvTakesAnyGeometry) {
  for (int trial = 0; trial < 300; ++trial) {
    const int64_t groups = dice.between(1, 3);
    Sizes shape = {dice.pick({0, 1, 1, 2, 2}), groups * dice.pick({0, 1, 1, 2, 3})};
    const Conv conv{random_window(shape), groups};
    check_conv(shape, groups * dice.pick({1, 2, 5}), conv, dice.pick({DType::kF32, DType::kF16, DType::kF64}));
  }
}

TEST_F(Windows, ConvCrossesTilesAndBlocks) {
  const WindowAxis same{3, 1, 1, 1, 1};
  check_conv({1, 2, 23, 19}, 3, {{same, same}});
  check_conv({1, 33, 3, 4}, 67, {{same, same}});
  check_conv({2, 3, 401}, 5, {{{}}});
  check_conv({1, 2, 83, 89}, 2, {{same, same}, 2});
}

TEST_F(Windows, PoolTakesAnyGeometry) {
  for (int trial = 0; trial < 300; ++trial) {
    Sizes shape = {dice.between(1, 2), dice.between(1, 3)};
    const Pool pool{dice.pick({Reduction::kMax, Reduction::kSum, Reduction::kMean}), random_window(shape),
                    dice.one_in(2)};
    const Operand x = operand(shape, dice.pick({DType::kF32, DType::kF64, DType::kI8}));
    const DType dtype = graph[x.id].dtype;
    // As with ONNX's ceil_mode, the last window may hang over the padding.
    Shape outputs = graph[b.pool(x.id, pool)].shape;
    if (!pool.window.empty() && dice.one_in(3)) outputs.back() = outputs.back() + 1;
    expect_elements(b.add(pool, {x.id}, dtype, outputs), [&](const Sizes& p) {
      double sum = 0, count = 0, most = is_float(dtype) ? -INFINITY : -128;
      for_each_tap(pool.window, x, p, [&](const Sizes&, const Sizes& at, bool inside, bool padded) {
        if (inside) sum += x[at], most = std::max(most, x[at]);
        if (pool.count_padding ? padded : inside) ++count;
      });
      if (pool.reduction == Reduction::kMean) return count == 0 ? 0 : sum / count;
      return pool.reduction == Reduction::kMax ? most : sum;
    });
  }
}

TEST_F(Cpu, MatMulBroadcastsInEveryType) {
  const auto check = [&](const Sizes& left, const Sizes& right, DType dtype) {
    const Operand x = operand(left, dtype), w = operand(right, dtype), bias = operand({right[3]}, dtype);
    const bool biased = dice.one_in(2);
    expect_elements(b.matmul(x.id, w.id, biased ? std::optional(bias.id) : std::nullopt), [&](const Sizes& p) {
      double sum = biased ? bias[{p[3]}] : 0;
      for (int64_t k = 0; k < left[3]; ++k) sum += x[{p[0], p[1], p[2], k}] * w[{p[0], p[1], k, p[3]}];
      return sum;
    });
  };
  for (int trial = 0; trial < 150; ++trial) {
    const auto size = [&] { return dice.pick<int64_t>({0, 1, 1, 2, 5, 13}); };
    const int64_t depth = size();
    check({dice.pick({1, 2}), dice.pick({1, 3}), size(), depth}, {dice.pick({1, 2}), dice.pick({1, 3}), depth, size()},
          dice.pick({DType::kF32, DType::kF32, DType::kBF16, DType::kF64, DType::kI8, DType::kI32, DType::kU64}));
  }
  check({1, 1, 67, 2}, {1, 1, 2, 385}, DType::kF32);
}

TEST_F(Cpu, PortableProductMatchesPlainLoops) {
  constexpr int64_t kRows = 13, kColumns = 29, kDepth = 17, kStride = 31;
  const Tensor a = convert(random_tensor(DType::kI8, {kStride, kStride}, 1, -3, 3), DType::kF32);
  const float* elements = a.elements<float>().data();
  std::vector<float> actual(kStride * kStride, 1), expected = actual;
  cpu::multiply_add_portable(
      {kRows, kColumns, kDepth, elements, kStride, elements + 1, kStride, actual.data(), kStride});
  for_each_position({kRows, kColumns, kDepth}, [&](const Sizes& p) {
    expected[p[0] * kStride + p[1]] += elements[p[0] * kStride + p[2]] * elements[1 + p[2] * kStride + p[1]];
  });
  EXPECT_EQ(actual, expected);
}

}  // namespace
}  // namespace tenon::testing
