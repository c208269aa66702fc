// Attention and the operators that go with it.
#include "onnx/operators/attention.h"

#include <cmath>
#include <limits>

namespace tenon::onnx {

ValueId split_heads(Lowering& n, ValueId x, int64_t heads) {
  const Shape shape = shape_of_rank(n, x, 3, 3);
  require(heads > 0, "it has {} heads", heads);
  return n.transpose(n.reshape(x, {shape[0], shape[1], heads, floor_div(shape[2], heads)}), {0, 2, 1, 3});
}

ValueId merge_heads(Lowering& n, ValueId x) {
  const Shape shape = n.shape(x);
  return n.reshape(n.transpose(x, {0, 2, 1, 3}), {shape[0], shape[2], shape[1] * shape[3]});
}

namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// a[batch, heads, M, K] times b[batch, fewer heads, K, N], where neighbouring heads of a share one of b.
ValueId grouped_product(Lowering& n, ValueId a, ValueId b) {
  const Shape left = n.shape(a), right = n.shape(b);
  const Dim group = floor_div(left[1], right[1]);
  require(group * right[1] == left[1], "{} query heads cannot share {} key heads", left[1].to_string(),
          right[1].to_string());
  const ValueId y = n.matmul(n.reshape(a, {left[0], right[1], group * left[2], left[3]}), b);
  return n.reshape(y, {left[0], left[1], left[2], right[3]});
}

/// `given`, or else 1 / sqrt(size).
Expr scale_for(const Expr& x, std::optional<double> given, const Dim& size) {
  if (!given && size.is_constant()) given = 1 / std::sqrt(static_cast<double>(size.constant()));
  return given ? x.like(*given) : x.like(1) / sqrt(cast(Expr::size(size), x.type()));
}

/// What the masks add to scores of this shape, in a tensor no larger than they need; nothing if there are none.
std::optional<ValueId> attention_bias(Lowering& n, const Shape& scores, DType dtype, const Dim& past_length) {
  std::vector<ValueId> inputs;
  Shape shape = {1, 1, 1, scores[3]};
  const Expr key = Expr::index(3), masked = Expr::constant(dtype, kMasked);
  Expr bias = masked.like(0), query = Expr::index(2) + Expr::size(past_length);
  const auto allow = [&](const Expr& allowed) { bias = select(allowed, bias, masked); };
  if (n.has_input(3)) {
    inputs.push_back(with_rank(n, n.input(3), 4));
    const Shape given = n.shape(inputs[0]);
    shape = joined(sub_shape(given, 0, 3), {scores[3]});
    const Expr mask =
        given[3] == scores[3] ? Expr::input(0, n.dtype(inputs[0])) : Expr::fetch(0, n.dtype(inputs[0]), indices(0, 4));
    bias = mask.type() == DType::kBool ? select(mask, bias, masked) : cast(mask, dtype);
    if (given[3] != scores[3]) allow(key < Expr::size(given[3]));
  }
  if (n.has_input(6)) {
    require(!n.has_input(4), "it has both past_key and nonpad_kv_seqlen");
    const Expr length = Expr::input(static_cast<int>(inputs.size()), DType::kI64);
    inputs.push_back(along_axis(n, n.input(6), 0, 4));
    shape[0] = scores[0];
    allow(key < length);
    query = Expr::index(2) + length - Expr::size(scores[2]);
  }
  const int64_t left = n.integer("left_window_size", -1), given_right = n.integer("right_window_size", -1);
  const int64_t right = n.flag("is_causal") ? 0 : given_right;
  if (left >= 0) allow(query - key <= Expr::integer(left));
  if (right >= 0) allow(key - query <= Expr::integer(right));
  if (left >= 0 || right >= 0) {
    shape[2] = scores[2];
  } else if (inputs.empty()) {
    return std::nullopt;
  }
  return n.map(inputs, dtype, shape, bias);
}

void lower_attention(Lowering& n) {
  const bool packed = n.rank(n.input(0)) == 3;
  const auto by_head = [&](int input, std::string_view count) {
    if (packed) return split_heads(n, n.input(input), n.required<int64_t>(count));
    const Dim heads = shape_of_rank(n, n.input(input), 4, 4)[1];
    require(!n.has_attribute(count) || heads == n.integer(count, 0), "{} does not agree with the input", count);
    return n.input(input);
  };
  const ValueId query = by_head(0, "q_num_heads");
  ValueId key = by_head(1, "kv_num_heads"), value = by_head(2, "kv_num_heads");
  const Dim new_length = n.shape(key)[2];
  if (n.has_input(4)) {
    key = n.concat({n.input(4), key}, 2);
    value = n.concat({n.input(5), value}, 2);
  }
  n.set_output(1, key);
  n.set_output(2, value);

  // Scaling the query first keeps 16-bit scores from overflowing.
  const ValueId scaled = n.elementwise(
      {query}, [&](Exprs e) { return e[0] * scale_for(e[0], n.attribute<double>("scale"), n.shape(query)[3]); });
  std::vector<ValueId> by_mode = {grouped_product(n, scaled, swap_last_axes(n, key))};
  const DType dtype = n.dtype(query);
  const double cap = n.real("softcap", 0);
  const auto capped = [&](Exprs e) { return apply(ScalarOp::kTanh, e[0] / e[0].like(cap)) * e[0].like(cap); };
  by_mode.push_back(cap > 0 ? n.elementwise({by_mode[0]}, capped) : by_mode[0]);
  const std::optional<ValueId> bias = attention_bias(n, n.shape(by_mode[0]), dtype, n.shape(key)[2] - new_length);
  by_mode.push_back(bias ? combine(n, ScalarOp::kAdd, by_mode[1], *bias) : by_mode[1]);

  const DType precision = to_dtype(n.integer("softmax_precision", static_cast<int64_t>(dtype)));
  ValueId weights = n.cast(n.softmax(n.cast(by_mode[2], precision), 3), dtype);
  // A query that may see no key gives zeros, where softmax gives NaN.
  if (bias)
    weights = n.elementwise({weights, n.reduce(*bias, Reduction::kMax, {3})},
                            [](Exprs e) { return select(equal(e[1], e[1].like(kMasked)), e[0].like(0), e[0]); });
  by_mode.push_back(weights);
  const int64_t mode = n.integer("qk_matmul_output_mode", 0);
  require(mode >= 0 && mode < std::ssize(by_mode), "qk_matmul_output_mode is {}, and must be from 0 to 3", mode);
  n.set_output(3, by_mode[mode]);
  const ValueId y = grouped_product(n, weights, value);
  n.set_output(packed ? merge_heads(n, y) : y);
}

void lower_rotary_embedding(Lowering& n) {
  const Shape given = shape_of_rank(n, n.input(0), 3, 4);
  const int64_t heads = n.integer("num_heads", 0);
  const bool packed = given.size() == 3;
  require(!packed || heads > 0, "an input of 3 axes needs num_heads");
  const Shape shape = packed ? Shape{given[0], given[1], heads, floor_div(given[2], heads)} : given;
  const int64_t given_width = n.integer("rotary_embedding_dim", 0);
  const Dim half = floor_div(given_width == 0 ? shape[3] : given_width, 2);
  require(2 * half.max() <= shape[3].min(), "rotary_embedding_dim is larger than a head");

  std::vector<ValueId> inputs = {n.reshape(n.input(0), shape), n.input(1), n.input(2)};
  const bool interleaved = n.flag("interleaved");
  const Expr lane = Expr::index(3), distance = Expr::size(interleaved ? 1 : half);
  const Expr pair = interleaved ? lane / lane.like(2) : apply(ScalarOp::kRemainder, lane, distance);
  const Expr is_first = interleaved ? equal(pair + pair, lane) : lane < distance;
  std::vector<Expr> angle = {Expr::index(0), Expr::index(packed ? 1 : 2)};
  if (n.has_input(3)) {
    inputs.push_back(n.input(3));
    angle = {checked_index(Expr::fetch(3, n.dtype(inputs[3]), angle), shape_of_rank(n, inputs[1], 2, 2)[0])};
  }
  angle.push_back(pair);
  for (const int cache : {1, 2})
    require(shape_of_rank(n, inputs[cache], 1).back() == half, "its caches should have {} columns", half.to_string());

  const DType dtype = n.dtype(inputs[0]);
  std::vector<Expr> position = indices(0, 3);
  position.push_back(select(is_first, lane + distance, lane - distance));
  const Expr own = Expr::input(0, dtype), other = Expr::fetch(0, dtype, position);
  const Expr turned =
      own * Expr::fetch(1, dtype, angle) + select(is_first, -other, other) * Expr::fetch(2, dtype, angle);
  n.set_output(n.reshape(n.map(inputs, dtype, shape, select(lane < Expr::size(2 * half), turned, own)), given));
}

ValueId repeat_heads(Lowering& n, ValueId x, int64_t times) {
  const Shape s = n.shape(x);
  return n.reshape(n.broadcast_to(insert_axis(n, x, 2), {s[0], s[1], times, s[2], s[3]}),
                   {s[0], s[1] * times, s[2], s[3]});
}

/// The recurrence, unrolled: the state decays, takes in key x value, and is read by the query.
void lower_linear_attention(Lowering& n) {
  n.ignore({"chunk_size"});  // A hint for speed.
  const std::string rule = n.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const auto key_heads = n.required<int64_t>("kv_num_heads");
  const int64_t value_heads = n.integer("v_num_heads", 0), heads = value_heads == 0 ? key_heads : value_heads;
  const auto by_head = [&](int input, int64_t count) { return split_heads(n, widen(n, n.input(input)), count); };
  ValueId query = by_head(0, n.required<int64_t>("q_num_heads")), key = by_head(1, key_heads);
  const ValueId value = by_head(2, heads);
  query = repeat_heads(n, query, heads / key_heads);
  key = repeat_heads(n, key, heads / key_heads);
  std::optional<ValueId> decay, rate;
  if (rule.starts_with("gated")) decay = n.elementwise({by_head(4, heads)}, [](Exprs e) { return exp(e[0]); });
  if (rule.ends_with("delta")) rate = by_head(5, shape_of_rank(n, n.input(5), 3, 3)[2].constant());

  const Shape keys = n.shape(key), memory = {keys[0], heads, keys[3], n.shape(value)[3]};
  ValueId state = n.broadcast_to(n.has_input(3) ? widen(n, n.input(3)) : filled(n, n.dtype(key), {}, 0), memory);
  const int64_t length = n.reserve_steps(keys[2]);
  std::vector<ValueId> outputs, states;
  for (int64_t t = 0; t < length; ++t) {
    const auto now = [&](ValueId x) { return n.slice(x, 2, t, 1); };
    if (decay) state = combine(n, ScalarOp::kMultiply, state, swap_last_axes(n, now(*decay)));
    ValueId written = now(value);
    if (rate)
      written =
          n.elementwise({written, n.matmul(now(key), state), now(*rate)}, [](Exprs e) { return (e[0] - e[1]) * e[2]; });
    state = n.elementwise({state, swap_last_axes(n, now(key)), written}, [](Exprs e) { return e[0] + e[1] * e[2]; });
    outputs.push_back(grouped_product(n, now(query), state));
    states.push_back(state);
  }
  const Shape queries = n.shape(query);
  const double scale = n.real("scale", 0);
  const ValueId read = drop_axes(n, stack(n, outputs, 2, n.dtype(key), {queries[0], queries[1], 1, memory[3]}), {3});
  const ValueId y = n.elementwise({read}, [&](Exprs e) {
    return e[0] * scale_for(e[0], scale == 0 ? std::nullopt : std::optional(scale), keys[3]);
  });
  const DType state_type = n.dtype(n.input(n.has_input(3) ? 3 : 0));
  n.set_output(n.cast(merge_heads(n, y), n.dtype(n.input(0))));
  n.set_output(1, n.cast(state, state_type));
  if (n.wants_output(2)) n.set_output(2, n.cast(stack(n, states, 1, n.dtype(key), memory), state_type));
}

void lower_causal_conv(Lowering& n) {
  const ValueId x = n.input(0), w = n.input(1);
  const Shape shape = shape_of_rank(n, x, 3, 3);
  WindowAxis window{.size = shape_of_rank(n, w, 3, 3)[2].constant(), .dilation = n.integer("dilation", 1)};
  const Shape history = {shape[0], shape[1], Dim(window.size - 1) * window.dilation};
  const ValueId past = n.has_input(3) ? n.broadcast_to(n.input(3), history) : filled(n, n.dtype(x), history, 0);
  const ValueId all = n.concat({past, x}, 2);
  // A step of padding gives even an empty input one window.
  window.pad_after = shape[2].min() == 0 ? 1 : 0;
  const ValueId y = n.slice(n.conv(all, w, n.optional_input(2), {{window}, shape[1].constant()}), 2, 0, shape[2]);
  const auto silu = [](Exprs e) { return e[0] * apply(ScalarOp::kSigmoid, e[0]); };
  n.set_output(n.choice("activation", {"none", "silu", "swish"}) == "none" ? y : n.elementwise({y}, silu));
  n.set_output(1, n.slice(all, 2, shape[2], history[2]));
}

}  // namespace

Operators attention_operators() {
  static constexpr Operator kRows[] = {
      {"Attention", 23, lower_attention},
      {"CausalConvWithState", 27, lower_causal_conv},
      {"LinearAttention", 27, lower_linear_attention, "Unrolled, so the sequence's length must be fixed."},
      {"RotaryEmbedding", 23, lower_rotary_embedding},
  };
  return kRows;
}

}  // namespace tenon::onnx
