#include <cmath>

#include "ir/packed_weights.h"
#include "ir/partners.h"
#include "kernels/sketch.h"

namespace tenon::testing {
namespace {

ValueId linear(Sketch& s, ValueId x, int64_t columns, bool bias = true) {
  return s.matmul(x, s.weights({s.shape_of(x).back().constant(), columns}),
                  bias ? std::optional(s.weights({columns})) : std::nullopt);
}

ValueId gated(Sketch& s, ValueId x, int64_t columns) {
  const ValueId both = linear(s, x, 2 * columns);
  Shape shape = s.shape_of(both);
  shape.back() = columns;
  const Partners halves = {columns, true};
  const int rank = static_cast<int>(shape.size());
  const Expr gate = own_column(0, s.dtype, rank, halves);
  return s.add(Map{max(gate, gate.like(-1)) * partner_column(0, s.dtype, rank, halves)}, {both}, s.dtype, shape);
}

/// The last `period` columns and the first row pass unchanged.
ValueId rotated(Sketch& s, ValueId x, int64_t columns, int64_t distance, int64_t period) {
  const ValueId all = linear(s, x, columns);
  const Shape shape = s.shape_of(all);
  const auto table = [&](int input) { return repeating_column(input, s.dtype, 3, period); };
  const Expr own = Expr::input(0, s.dtype),
             turned = own * table(1) + partner_column(0, s.dtype, 3, {distance}) * table(2);
  const Expr is_turned = (Expr::index(2) < Expr::integer(columns - period)) & (Expr::integer(0) < Expr::index(1));
  return s.add(Map{select(is_turned, turned, own)},
               {all, s.in({1, shape[1], period}), s.in({shape[0], shape[1], period})}, s.dtype, shape);
}

ValueId scaled_norm(Sketch& s, ValueId x, bool center) {
  const Shape shape = s.shape_of(x);
  const ValueId normal = s.norm(x, {{static_cast<int>(shape.size()) - 1}, 1e-5, center});
  return s.elementwise({normal, s.weights({shape.back().constant()})}, [](auto v) { return v[0] * v[1] + v[1]; });
}

ValueId packed_linear(Sketch& s, ValueId x, int64_t columns, const PackedWeights& form, bool has_zeros) {
  const int64_t depth = s.shape_of(x).back().constant(), blocks = (depth + form.block - 1) / form.block;
  const int middle = 1 << (form.bits - 1), spread = has_zeros ? 3 : 0;
  const std::vector<ValueId> parts = {
      s.constant(random_tensor(DType::kU8, {columns, depth * form.bits / 8}, 1, 0, 255)),
      s.constant(random_tensor(DType::kU8, {columns, blocks}, 2, middle - spread, middle + spread)),
      s.constant(exact_values(DType::kF16, {columns, blocks}, 3, 0.25F / static_cast<float>(middle)))};
  return s.matmul(x, s.transpose(s.add(Map{form.formula()}, parts, s.dtype, {columns, depth}), {1, 0}),
                  s.weights({columns}));
}

ValueId attend_with_cache(Sketch& s, const Shape& queries, int64_t key_heads, const Dim& past, bool has_mask) {
  const Shape old = {queries[0], key_heads, past, queries[3]}, fresh = {queries[0], key_heads, queries[2], queries[3]};
  const ValueId k = s.concat({s.in(old), s.in(fresh)}, 2), v = s.concat({s.in(old), s.in(fresh)}, 2);
  std::optional<ValueId> mask;
  if (has_mask)
    mask = s.elementwise({s.in({queries[0], 1, queries[2], past + queries[2]})},
                         [](auto x) { return select(x[0] < x[0].like(0), x[0].like(-HUGE_VAL), x[0]); });
  if (has_mask) s.out(v);
  return s.attention(s.in(queries), k, v, mask, {.scale = 0.25, .zero_masked_rows = true});
}

void add_partner_cases(Cases& cases, DType t) {
  cases.add("gate over ragged tiles", t, [](Sketch& s) { s.out(gated(s, s.in({131, 40}), 136)); });
  cases.add("gate of one row", t, [](Sketch& s) { s.out(gated(s, s.in({1, 1, 64}), 24)); });
  cases.add("rotation of halves", t, [](Sketch& s) { s.out(rotated(s, s.in({2, 67, 32}), 192, 32, 64)); });
  cases.add("rotation of short halves, in few rows", t,
            [](Sketch& s) { s.out(rotated(s, s.in({1, s.symbol("tokens", 1, 3, 5), 48}), 72, 6, 24)); });
  cases.add("rotation of pairs", t, [](Sketch& s) { s.out(rotated(s, s.in({2, 67, 32}), 128, 1, 32)); });
}

void add_head_cases(Cases& cases, DType t) {
  const auto plain = [&](const std::string& name, int64_t queries, int64_t keys, int64_t depth, int64_t columns) {
    cases.add("attention " + name, t, [&](Sketch& s) {
      const ValueId q = s.in({1, 2, queries, depth}), k = s.in({1, 2, keys, depth}), v = s.in({1, 2, keys, columns});
      s.out(s.attention(q, k, v, std::nullopt, {0.125}));
    });
  };
  plain("with heads of odd sizes", 19, 37, 21, 7);
  plain("with heads of 200", 33, 35, 200, 140);
  plain("with heads of 512", 17, 19, 512, 512);
  plain("of one query", 1, 131, 64, 64);
  cases.add("attention with padding", t, [](Sketch& s) {
    const ValueId q = s.in({6, 1, 19, 24}), k = s.in({6, 1, 267, 24}), v = s.in({6, 1, 267, 24});
    s.out(s.attention(q, k, v, s.padding(6, 267), {.scale = 0.125, .zero_masked_rows = true}));
  });
  cases.add("attention of one query over a cache", t,
            [](Sketch& s) { s.out(attend_with_cache(s, {2, 6, 1, 64}, 2, s.symbol("past", 0, 517, 600), false)); });
  cases.add("attention of three queries over a cache, with a mask", t,
            [](Sketch& s) { s.out(attend_with_cache(s, {1, 2, 3, 24}, 2, 530, true)); });
  cases.add("attention over an empty cache", t,
            [](Sketch& s) { s.out(attend_with_cache(s, {1, 4, 1, 8}, 1, s.symbol("past", 0, 0, 600), false)); });
  cases.add("joined attention with a gathered bias", t, [](Sketch& s) {
    const Shape scores = {2, 2, 67, 70};
    const Expr apart = Expr::index(2) - Expr::index(3) + Expr::integer(20);
    const Expr bias = Expr::fetch(0, s.dtype, {Expr::index(1), apart}) + Expr::input(1, s.dtype);
    const ValueId mask = s.add(Map{bias}, {s.in({2, 41}), s.in({2, 1, 1, 70})}, s.dtype, scores);
    s.out(s.attention(s.in({2, 2, 67, 32}), s.in({2, 2, 70, 32}), s.in({2, 2, 70, 32}), mask, {0.125}));
  });
}

/// Three times as wide, so that every third pixel has a tap of no weight. The last tap of a row does not exist.
void add_interpolation(Cases& cases, DType t) {
  cases.add("interpolation, with infinities and NaNs", t, [](Sketch& s) {
    s.spoilt = true;
    const ValueId x = s.in({67, 23, 64});
    const Expr third = cast(Expr::index(1), DType::kF32) / Expr::constant(DType::kF32, 3);
    const Expr whole = apply(ScalarOp::kFloor, third), left = cast(whole, DType::kI64), right = left + left.like(1);
    const auto tap = [&](const Expr& column, const Expr& weight) {
      const Expr element = Expr::fetch(0, s.dtype, {Expr::index(0), column, Expr::index(2)});
      return select(apply(ScalarOp::kEqual, weight, weight.like(0)), weight, element * weight);
    };
    const Expr share = cast(apply(ScalarOp::kRemainder, Expr::index(1), left.like(3)), DType::kF32) * third.like(0.25);
    const Expr sum = tap(left, share.like(1) - share) + select(right < left.like(23), tap(right, share), share.like(0));
    s.out(s.add(Map{sum}, {x}, s.dtype, {67, 69, 64}));
  });
}

void add_thin_cases(Cases& cases, DType t) {
  cases.add("joined norm and product of one row", t, [](Sketch& s) {
    const ValueId x = s.in({1, 1, 1096});
    s.out(s.plus(linear(s, s.norm(x, {{2}, 1e-5, false}), 1096, false), x));
  });
  cases.add("joined scaled norm of three rows", t,
            [](Sketch& s) { s.out(linear(s, scaled_norm(s, s.in({s.symbol("rows", 1, 3, 5), 72}), true), 40)); });
  cases.add("joined map and product of three rows", t, [](Sketch& s) {
    s.out(linear(s, s.relu(s.plus(s.in({s.symbol("rows", 1, 3, 5), 1096}), s.in({1096}))), 40));
  });
  // Only the signs go on, so that the gate's two factors are exact where the CPU backend would round each.
  cases.add("joined norm and gate of three rows", t, [](Sketch& s) {
    const ValueId normal = s.norm(s.in({s.symbol("rows", 1, 3, 5), 72}), {{1}, 1e-5});
    s.out(gated(
        s, s.elementwise({normal}, [](auto v) { return select(v[0].like(0) < v[0], v[0].like(1), v[0].like(-1)); }),
        40));
  });
}

void add_packed_cases(Cases& cases) {
  const auto add = [&](const std::string& name, const std::function<void(Sketch&)>& draw) {
    cases.add_as_drawn("joined " + name, DType::kF16, draw);
  };
  add("4-bit weights and one row", [](Sketch& s) { s.out(packed_linear(s, s.in({1, 2208}), 37, {4, 32}, false)); });
  add("4-bit weights with zeros and 19 rows",
      [](Sketch& s) { s.out(packed_linear(s, s.in({19, 352}), 64, {4, 128}, true)); });
  cases.add("product with a table of embeddings", DType::kF16, [](Sketch& s) {
    const ValueId table = s.weights({16411, 64}), word = s.input("word", DType::kI64, {2, 1});
    const ValueId rows = s.add(Map{Expr::fetch(0, s.dtype, {Expr::input(1, DType::kI64), Expr::index(1)})},
                               {table, word}, s.dtype, {2, 64});
    s.out(s.matmul(rows, s.transpose(table, {1, 0})));
  });
  add("8-bit weights and a norm",
      [](Sketch& s) { s.out(packed_linear(s, s.norm(s.in({2, 160}), {{1}, 1e-5, false}), 24, {8, 64}, true)); });
}

}  // namespace

std::vector<Case> transformer_cases(DType dtype) {
  Cases cases;
  add_partner_cases(cases, dtype);
  add_head_cases(cases, dtype);
  add_interpolation(cases, dtype);
  if (dtype != DType::kF32) add_thin_cases(cases, dtype);
  if (dtype == DType::kF16) add_packed_cases(cases);
  return cases.take();
}

std::vector<Case> normed_cases() {
  Cases cases;
  cases.add("joined product, residual and norm over many tiles", DType::kF16, [](Sketch& s) {
    const ValueId stream = s.plus(linear(s, s.in({3, 6007, 40}), 384), s.in({3, 6007, 384}));
    s.out(stream), s.out(scaled_norm(s, stream, true));
  });
  cases.add("joined product and norm with no mean", DType::kBF16,
            [](Sketch& s) { s.out(scaled_norm(s, linear(s, s.in({s.symbol("rows", 1, 131, 200), 64}), 256), false)); });
  cases.add("joined product and norm in one tile", DType::kF32,
            [](Sketch& s) { s.out(scaled_norm(s, s.plus(linear(s, s.in({257, 32}), 64), s.in({257, 64})), true)); });
  cases.add("joined convolution and norm of its channels", DType::kF16, [](Sketch& s) {
    s.out(scaled_norm(s, s.transpose(s.convolve(s.image({2, 16, 9, 11}), 160, square(3)), {0, 2, 3, 1}), true));
  });
  return cases.take();
}

std::vector<Case> normed_depthwise_cases() {
  Cases cases;
  const auto normed = [](Sketch& s, ValueId y, bool center) {
    s.out(scaled_norm(s, s.transpose(y, {0, 2, 3, 1}), center));
  };
  cases.add("joined depthwise 7x7 and norm", DType::kF16,
            [=](Sketch& s) { normed(s, s.convolve(s.image({2, 192, 7, 5}), 192, square(7), 192), true); });
  cases.add("joined depthwise 7x7 and norm of many channels", DType::kF16,
            [=](Sketch& s) { normed(s, s.convolve(s.image({1, 384, 3, 5}), 384, square(7), 384), true); });
  cases.add("joined dilated depthwise layer, residual and norm with no mean, of any size", DType::kF16, [=](Sketch& s) {
    const ValueId x = s.image({s.symbol("n", 1, 2, 4), 128, s.symbol("h", 1, 9, 40), 6});
    normed(s, s.plus(s.convolve(x, 128, square(3, 1, 2), 128), x), false);
  });
  cases.add("joined strided depthwise layer and norm, with infinities and NaNs", DType::kF32, [=](Sketch& s) {
    s.spoilt = true;
    normed(s, s.convolve(s.image({1, 96, 13, 11}), 96, square(3, 2), 96), true);
  });
  return cases.take();
}

}  // namespace tenon::testing
