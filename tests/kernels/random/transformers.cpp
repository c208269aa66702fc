// Random layers of transformers, over tokens [batch, length, width], spelt as exporters spell them.
#include "kernels/random/random_sketch.h"

namespace tenon::testing {
namespace {

ValueId linear(RandomSketch& s, ValueId x, int64_t columns) {
  const ValueId sums = s.matmul(x, s.sparse_weights({s.size_of_axis(x, 2), columns}, 1));
  const std::optional<ValueId> bias = s.some_bias(columns);
  return bias ? s.plus(sums, *bias) : sums;
}

ValueId mlp(RandomSketch& s, ValueId x) {
  const int64_t width = s.size_of_axis(x, 2), hidden = s.dice.pick<int64_t>({24, 64, 2 * width, 4 * width});
  const ValueId in = s.dice.one_in(2) ? x : s.requantized(s.sign_of(s.norm(x, {{2}, 0.25, s.dice.one_in(2)})));
  ValueId y = linear(s, in, hidden);
  if (s.dice.one_in(2)) y = s.times(s.sign_of(linear(s, in, hidden)), y);
  return s.activated(s.plus(x, s.tapped(linear(s, s.tapped(s.activated(y)), width))));
}

/// [batch, length, heads * depth] -> [batch, heads, length, depth]
ValueId in_heads(RandomSketch& s, ValueId x, int64_t depth) {
  const Shape shape = s.shape_of(x);
  return s.transpose(s.reshape(x, {shape[0], shape[1], shape[2].constant() / depth, depth}), {0, 2, 1, 3});
}

ValueId rotated(RandomSketch& s, ValueId x, ValueId cosines, ValueId sines) {
  const int64_t half = s.size_of_axis(x, 3) / 2;
  const ValueId negated =
      s.elementwise({s.slice(x, 3, half, half)}, [](auto v) { return apply(ScalarOp::kNegate, v[0]); });
  return s.plus(s.times(x, cosines), s.times(s.concat({negated, s.slice(x, 3, 0, half)}, 3), sines));
}

ValueId repeated(RandomSketch& s, ValueId x, int64_t times) {
  const Shape from = s.shape_of(x);
  const ValueId spread = s.broadcast_to(s.reshape(x, {from[0], from[1], 1, from[2], from[3]}),
                                        {from[0], from[1], times, from[2], from[3]});
  return s.reshape(spread, {from[0], from[1] * times, from[2], from[3]});
}

/// Causal, windowed, or by the key. Each query keeps its own key, or the first.
ValueId some_mask(RandomSketch& s, const Dim& batch, const Dim& queries, const Dim& keys) {
  const Expr open = Expr::constant(computed_type(s.dtype), 0), hidden = open.like(-HUGE_VAL), key = Expr::index(3);
  if ((keys.is_constant() || keys.symbol()) && s.dice.one_in(3)) {
    const Expr is_padding = (Expr::input(0, s.dtype) < open) & (key.like(0) < key);
    return s.add(Map{select(is_padding, hidden, open)}, {s.in({batch, 1, 1, keys})}, s.dtype, {batch, 1, 1, keys});
  }
  const Expr behind = Expr::index(2) + Expr::size(keys - queries) - key;
  const Expr is_seen = (key.like(0) <= behind) & (behind < key.like(s.dice.pick({9, 70, 100000, 100000})));
  return s.add(Map{select(is_seen, open, hidden)}, {}, s.dtype, {1, 1, queries, keys});
}

ValueId attended(RandomSketch& s, ValueId x) {
  const Shape shape = s.shape_of(x);
  const int64_t depth = s.dice.pick({16, 32, 32, 40, 64, 64, 128}), key_heads = s.dice.between(1, 3);
  const int64_t sharing = s.dice.pick({1, 1, 2, 4}), heads = key_heads * sharing;
  ValueId q = in_heads(s, linear(s, x, heads * depth), depth), k = in_heads(s, linear(s, x, key_heads * depth), depth);
  ValueId v = in_heads(s, linear(s, x, key_heads * depth), depth);
  if (s.dice.one_in(2)) {
    const auto table = [&] { return s.sign_of(s.in({1, 1, shape[1], depth})); };
    const ValueId cosines = table(), sines = table();
    q = rotated(s, q, cosines, sines), k = rotated(s, k, cosines, sines);
  }
  if (s.dice.one_in(3)) {
    const Shape past = {shape[0], key_heads, s.size("past", s.dice.between(1, s.is_large ? 900 : 90), 0), depth};
    s.out(k = s.concat({s.in(past), k}, 2)), s.out(v = s.concat({s.in(past), v}, 2));
  }
  std::optional<ValueId> mask;
  if (s.dice.one_in(2)) mask = some_mask(s, shape[0], shape[1], s.shape_of(k)[2]);
  const ValueId y = s.attention(q, repeated(s, k, sharing), repeated(s, v, sharing), mask, {1.0 / 128});
  return s.reshape(s.transpose(y, {0, 2, 1, 3}), {shape[0], shape[1], heads * depth});
}

}  // namespace

void draw_transformer(RandomSketch& s) {
  const int64_t length = s.dice.one_in(3) ? s.dice.between(1, 4) : s.dice.between(5, s.is_large ? 600 : 80);
  ValueId x = s.requantized(s.in({s.size("n", s.dice.between(1, s.is_large ? 6 : 2)), s.size("length", length),
                                  s.dice.pick({32, 40, 64, 64, 96, 128, s.is_large ? 384 : 50})}));
  for (int64_t left = s.dice.between(s.may_round() ? 0 : 1, 2); left > 0; --left) x = s.tapped(mlp(s, x));
  if (!s.may_round()) return s.out(x);
  s.out(s.dice.one_in(4) ? s.scaled_norm(s.plus(x, linear(s, x, s.size_of_axis(x, 2)))) : attended(s, x));
}

}  // namespace tenon::testing
