// Random convolutional networks. Each block takes and gives an activated tensor.
#include <numeric>

#include "ir/upsampling.h"
#include "kernels/random/random_sketch.h"

namespace tenon::testing {
namespace {

int64_t channels_of(RandomSketch& s, ValueId x) { return s.size_of_axis(x, 1); }

int64_t some_width(RandomSketch& s) {
  if (s.dice.one_in(8)) return s.dice.pick({6, 12, 20, 21, 40, 58});
  return s.is_large ? s.dice.pick({16, 32, 64, 64, 96, 128, 256}) : s.dice.pick({16, 16, 24, 32, 32, 48, 64, 64, 128});
}

/// A stride of 2 now and then, while the picture can bear it.
int64_t some_stride(RandomSketch& s, ValueId x) { return s.shape_of(x)[2].typical() > 5 && s.dice.one_in(3) ? 2 : 1; }

/// Now and then with other taps and padding, that give as many outputs.
Window varied(RandomSketch& s, Window window) {
  if (!s.oddity(5)) return window;
  const int kept = s.dice.below(3);
  for (int i = 0; i < 2; ++i) {
    if (kept == i) continue;
    WindowAxis& axis = window[i];
    const int64_t spare = (axis.pad_before + axis.pad_after).constant() - (axis.size - 1) * axis.dilation;
    if (s.dice.one_in(2)) axis.size = s.dice.between(spare < 0 ? 2 : 1, 4);
    const int64_t padding = spare + (axis.size - 1) * axis.dilation, before = s.dice.between(0, padding);
    axis.pad_before = before, axis.pad_after = padding - before;
  }
  return window;
}

ValueId max_pooled(RandomSketch& s, ValueId x, const Window& window) {
  if (s.oddity(6)) return s.activated(s.pool(x, {Reduction::kSum, varied(s, window)}));
  return s.requantized(s.pool(x, {Reduction::kMax, varied(s, window)}));
}

ValueId convolved(RandomSketch& s, ValueId x, int64_t filters, Window window, int64_t groups = 1) {
  window = varied(s, window);
  if (groups == 1 && s.oddity(20)) groups = std::gcd(std::gcd(filters, channels_of(s, x)), s.dice.pick({2, 4, 256}));
  const ValueId weights = s.sparse_weights({filters, channels_of(s, x) / groups, window[0].size, window[1].size}, 0);
  return s.conv(x, weights, s.some_bias(filters), {window, groups});
}

ValueId layer(RandomSketch& s, ValueId x, int64_t filters, const Window& window, int64_t groups = 1) {
  const ValueId y = s.tapped(s.activated(convolved(s, x, filters, window, groups)));
  if (s.oddity(20)) s.out(convolved(s, y, 16, square(1, s.dice.between(1, 2))));
  return y;
}

ValueId depthwise(RandomSketch& s, ValueId x, int64_t stride) {
  const int64_t size = s.dice.pick({3, 3, 3, 5, 7}), dilation = stride == 1 && s.dice.one_in(6) ? 2 : 1;
  return convolved(s, x, channels_of(s, x), square(size, stride, dilation), channels_of(s, x));
}

ValueId with_shortcut(RandomSketch& s, ValueId sums, ValueId x, int64_t stride) {
  const bool is_same = stride == 1 && channels_of(s, x) == channels_of(s, sums);
  return s.activated(s.plus(sums, is_same ? x : convolved(s, x, channels_of(s, sums), square(1, stride))));
}

ValueId pre_activated(RandomSketch& s, ValueId x) {
  const std::vector<int64_t> shape = {1, channels_of(s, x), 1, 1};
  return s.activated(s.elementwise({x, s.steps(shape, -1, 2, 1), s.steps(shape, -2, 2, 0.5F)},
                                   [](auto v) { return v[0] * v[1] + v[2]; }));
}

/// A sum over few pixels is exact even in bfloat16.
ValueId excited(RandomSketch& s, ValueId x) {
  const bool is_few = (s.shape_of(x)[2] * s.shape_of(x)[3]).max() <= (s.precision == Precision::kBf16 ? 64 : 512);
  const ValueId pooled = s.reduce(x, is_few ? Reduction::kSum : Reduction::kMax, {2, 3});
  const ValueId hidden = s.sign_of(convolved(s, pooled, s.dice.pick({4, 8, 10, 16}), square(1)));
  return s.requantized(s.times(x, s.sign_of(convolved(s, hidden, channels_of(s, x), square(1)))));
}

ValueId plain(RandomSketch& s, ValueId x) {
  Window window = square(s.dice.pick({1, 1, 3, 3, 3, 5}), some_stride(s, x), s.dice.one_in(8) ? 2 : 1);
  if (s.dice.one_in(8)) window[s.dice.below(2)] = {1, 1, 1, 0, 0};
  if (s.oddity(4))
    for (WindowAxis& axis : window) axis.pad_before = axis.pad_before + 1, axis.stride = s.dice.pick({1, 1, 2, 3});
  // TensorFlow pads a strided layer at the end alone.
  if (window[0].stride == 2 && std::min(s.shape_of(x)[2].min(), s.shape_of(x)[3].min()) > 1 && s.dice.one_in(3))
    window[0] = window[1] = {3, 2, 1, 0, 1};
  return layer(s, x, some_width(s), window);
}

ValueId basic_block(RandomSketch& s, ValueId x) {
  const int64_t stride = some_stride(s, x), width = s.dice.one_in(3) ? some_width(s) : channels_of(s, x);
  return with_shortcut(s, convolved(s, layer(s, x, width, square(3, stride)), width, square(3)), x, stride);
}

ValueId bottleneck(RandomSketch& s, ValueId x) {
  const int64_t stride = some_stride(s, x), narrow = s.dice.pick({16, 32, 64});
  const int64_t wide = s.dice.one_in(2) ? narrow * s.dice.pick({2, 4}) : channels_of(s, x);
  const ValueId first = layer(s, s.dice.one_in(4) ? pre_activated(s, x) : x, narrow, square(1));
  const ValueId middle = layer(s, first, narrow, square(3, stride), s.dice.pick({1, 1, 1, 2, 4}));
  return with_shortcut(s, convolved(s, middle, wide, square(1)), x, stride);
}

ValueId inverted_residual(RandomSketch& s, ValueId x) {
  const int64_t stride = some_stride(s, x), channels = channels_of(s, x);
  const int64_t growth = channels > 64 ? 1 : s.dice.pick({1, 2, 4, 6});
  ValueId y = growth == 1 ? x : layer(s, x, channels * growth, square(1));
  y = s.tapped(s.activated(depthwise(s, y, stride)));
  if (s.dice.one_in(3)) y = excited(s, y);
  if (stride == 2 || s.dice.one_in(3)) return layer(s, y, some_width(s), square(1));
  return with_shortcut(s, convolved(s, y, channels, square(1)), x, 1);
}

/// YOLO's C2f.
ValueId split_block(RandomSketch& s, ValueId x) {
  const int64_t half = s.dice.pick({8, 16, 16, 32, 64});
  const ValueId both = layer(s, x, 2 * half, square(1));
  std::vector<ValueId> parts = {s.slice(both, 1, 0, half), s.slice(both, 1, half, half)};
  for (int64_t left = s.dice.between(1, 2); left > 0; --left) {
    const ValueId y = layer(s, layer(s, parts.back(), half, square(3)), half, square(3));
    parts.push_back(s.dice.one_in(2) ? y : s.requantized(s.plus(parts.back(), y)));
  }
  return layer(s, s.requantized(s.concat(parts, 1)), some_width(s), square(1));
}

ValueId pool_cascade(RandomSketch& s, ValueId x) {
  std::vector<ValueId> parts = {layer(s, x, s.dice.pick({8, 16, 20, 32}), square(1))};
  const Window window = square(s.dice.pick({3, 5}));
  for (int i = 0; i < 3; ++i) parts.push_back(s.tapped(s.pool(parts.back(), {Reduction::kMax, varied(s, window)})));
  return layer(s, s.requantized(s.concat(parts, 1)), some_width(s), square(1));
}

ValueId dense_block(RandomSketch& s, ValueId x) {
  for (int64_t left = s.dice.between(1, 3); left > 0; --left) {
    const ValueId narrow = layer(s, pre_activated(s, x), s.dice.pick({32, 64}), square(1));
    x = s.concat({x, layer(s, narrow, s.dice.pick({12, 16, 32}), square(3))}, 1);
  }
  return pre_activated(s, x);
}

ValueId pooled(RandomSketch& s, ValueId x) {
  const Shape shape = s.shape_of(x);
  if (std::min(shape[2].min(), shape[3].min()) < 2 || s.dice.one_in(2))
    return max_pooled(s, x, square(3, s.dice.pick({1, 2, 2})));
  const Window halving(2, {2, 2, 1, 0, 0});
  if (s.dice.one_in(2)) return max_pooled(s, x, halving);
  return s.activated(
      s.elementwise({s.pool(x, {Reduction::kMean, halving})}, [](auto v) { return v[0] * v[0].like(4); }));
}

/// Down and up again, as in a U-Net or a detector's neck.
ValueId hourglass(RandomSketch& s, ValueId x) {
  const Shape shape = s.shape_of(x);
  if (!shape[2].is_multiple_of(2) || !shape[3].is_multiple_of(2)) return plain(s, x);
  const bool adds = s.dice.one_in(3);
  ValueId low =
      s.dice.one_in(2) ? max_pooled(s, x, Window(2, {2, 2, 1, 0, 0})) : layer(s, x, some_width(s), square(3, 2));
  low = layer(s, low, adds ? channels_of(s, x) : some_width(s), square(s.dice.pick({1, 3})));
  const ValueId up = s.add(Map{repeating_fetch(0, s.dtype, {1, 1, 2, 2})}, {low}, s.dtype,
                           {shape[0], channels_of(s, low), shape[2], shape[3]});
  if (adds) return s.activated(s.plus(convolved(s, x, channels_of(s, x), square(1)), up));
  const ValueId joined = s.dice.one_in(4) ? up : s.concat({up, x}, 1);
  return layer(s, s.requantized(joined), some_width(s), square(s.dice.pick({1, 3})));
}

ValueId shuffle_block(RandomSketch& s, ValueId x) {
  if (channels_of(s, x) % 2 != 0) return plain(s, x);
  const Shape shape = s.shape_of(x);
  const int64_t half = channels_of(s, x) / 2;
  const ValueId first = layer(s, s.slice(x, 1, half, half), half, square(1));
  const ValueId made = layer(s, s.activated(depthwise(s, first, 1)), half, square(1));
  const ValueId both = s.reshape(s.concat({s.slice(x, 1, 0, half), made}, 1), {shape[0], 2, half, shape[2], shape[3]});
  return s.requantized(s.reshape(s.transpose(both, {0, 2, 1, 3, 4}), shape));
}

/// Added as in RepVGG, or side by side as in Inception.
ValueId branches(RandomSketch& s, ValueId x) {
  const int64_t width = some_width(s), stride = some_stride(s, x);
  if (s.dice.one_in(2))
    return s.activated(s.plus(convolved(s, x, width, square(3, stride)), convolved(s, x, width, square(1, stride))));
  return s.requantized(s.concat({layer(s, x, width, square(1)), layer(s, layer(s, x, 16, square(1)), 32, square(3)),
                                 layer(s, s.pool(x, {Reduction::kMax, square(3)}), 16, square(1))},
                                1));
}

ValueId start(RandomSketch& s) {
  const bool has_stem = s.dice.one_in(2);
  const int64_t scale = (has_stem ? 2 : 1) * (s.is_large ? 4 : 1), height = s.dice.between(3, 12) * scale;
  const Shape shape = {s.size("n", s.dice.between(1, s.is_large ? 6 : 2)),
                       has_stem ? s.dice.pick({1, 3, 3, 3, 4}) : some_width(s), s.size("h", height),
                       s.dice.between(3, 14) * scale + (s.dice.one_in(4) ? 1 : 0)};
  const ValueId x = s.dice.one_in(3) ? s.image(shape) : s.in(shape);
  if (!has_stem) return s.requantized(x);
  const Window window = square(s.dice.pick({3, 3, 5, 7}), s.dice.pick({1, 2, 2, 2}));
  const ValueId y =
      layer(s, s.dice.one_in(3) ? pre_activated(s, x) : s.requantized(x), s.dice.pick({16, 24, 32, 64}), window);
  return s.dice.one_in(3) ? max_pooled(s, y, square(3, 2)) : y;
}

void finish(RandomSketch& s, ValueId x) {
  const int ending = s.dice.below(6);
  if (ending == 0 && s.may_round()) return s.out(s.reduce(x, Reduction::kMean, {2, 3}));
  if (ending == 1 && s.may_round()) {
    const ValueId sums = s.dice.one_in(3) ? convolved(s, x, some_width(s), square(1)) : depthwise(s, x, 1);
    return s.out(s.scaled_norm(s.transpose(sums, {0, 2, 3, 1})));
  }
  if (ending == 2) {
    const ValueId features = s.reshape(s.reduce(x, Reduction::kMax, {2, 3}), {s.shape_of(x)[0], channels_of(s, x)});
    const int64_t classes = s.dice.pick({2, 10, 100});
    return s.out(
        s.matmul(s.requantized(features), s.sparse_weights({channels_of(s, x), classes}, 1), s.some_bias(classes)));
  }
  if (ending == 3) return s.image_out(x);
  s.out(x);
}

}  // namespace

void draw_convolutions(RandomSketch& s) {
  ValueId x = start(s);
  for (int64_t left = s.dice.between(1, 3); left > 0; --left) {
    const auto block =
        s.dice.pick({plain, plain, basic_block, bottleneck, bottleneck, inverted_residual, inverted_residual, excited,
                     split_block, pool_cascade, dense_block, pooled, hourglass, shuffle_block, branches});
    x = s.tapped(block(s, x));
    if (s.dice.one_in(4)) x = block(s, x);
  }
  finish(s, x);
}

}  // namespace tenon::testing
