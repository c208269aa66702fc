// Norms that were joined to the sums and embeddings before them.
#include "onnx/operators/microsoft/parts.h"

namespace tenon::onnx::microsoft {
namespace {

Attributes with_epsilon(Lowering& n, float fallback) {
  return {{"epsilon", static_cast<float>(n.real("epsilon", fallback))}};
}

void lower_skip_norm(Lowering& n) {
  const ValueId sum = plus_input(n, plus_input(n, n.input(0), 4), 1);
  const std::vector<ValueId> y =
      n.standard_outputs(3, "LayerNormalization", {sum, n.input(2), n.given(3)}, with_epsilon(n, 1e-12F));
  set_outputs(n, {y[0], y[1], y[2], sum});
}

void lower_skip_rms_norm(Lowering& n) {
  const ValueId sum = plus_input(n, plus_input(n, n.input(0), 3), 1);
  const std::vector<ValueId> y =
      n.standard_outputs(2, "SimplifiedLayerNormalization", {sum, n.input(2)}, with_epsilon(n, 1e-12F));
  set_outputs(n, {n.cast(y[0], n.dtype(sum)), filled(n, n.dtype(y[1]), n.shape(y[1]), 0), y[1], sum});
}

/// `to_real` gives the floats for some elements of the input with that number.
void embed(Lowering& n, std::optional<ValueId> positions, const std::function<ValueId(ValueId, int)>& to_real) {
  const Shape tokens = shape_of_rank(n, n.input(0), 2, 2);
  const auto rows = [&](int table, ValueId ids) { return to_real(n.standard("Gather", {n.input(table), ids}), table); };
  ValueId sum = rows(2, n.input(0));
  // A slice would refuse a range of lengths that passes the table's, where only a run that does so need fail.
  if (!positions) positions = n.map({}, DType::kI64, {tokens[1]}, Expr::index(0));
  sum = combine(n, ScalarOp::kAdd, sum, rows(3, *positions));
  if (n.has_input(1) || n.has_input(4)) sum = combine(n, ScalarOp::kAdd, sum, rows(4, n.input(1)));
  n.set_output(
      n.standard("LayerNormalization", {sum, to_real(n.input(5), 5), to_real(n.input(6), 6)}, with_epsilon(n, 1e-12F)));
  const ValueId mask = n.has_input(7) ? n.input(7) : filled(n, DType::kI32, tokens, 0);
  shape_of_rank(n, mask, 2, 2);
  const ValueId ones = n.elementwise({mask}, [](Exprs e) { return cast(equal(e[0], e[0].like(1)), DType::kI32); });
  n.set_output(1, flattened(n, n.reduce(ones, Reduction::kSum, {1})));
  n.set_output(2, sum);
}

void lower_embed_norm(Lowering& n) {
  n.ignore({"mask_index_type"});  // It only tells shape inference whether there is such an output.
  embed(n, n.optional_input(8), [](ValueId x, int) { return x; });
}

void lower_quantized_embed_norm(Lowering& n) {
  embed(n, std::nullopt, [&](ValueId x, int input) { return real_values(n, x, input + 6, input + 11); });
}

ValueId normalize_groups(Lowering& n, ValueId input) {
  Attributes attributes = with_epsilon(n, 1e-5F);
  attributes["num_groups"] = n.required<int64_t>("groups");
  const auto activation = n.required<int64_t>("activation");
  require(activation == 0 || activation == 1, "activation is {}, and must be 0 or 1", activation);
  return in_layout(n, input, n.flag("channels_last", true), [&](ValueId x) {
    const ValueId y = n.standard("GroupNormalization", {x, n.input(1), n.input(2)}, attributes);
    return activation == 1 ? n.standard("Swish", {y}) : y;
  });
}

void lower_group_norm(Lowering& n) { n.set_output(normalize_groups(n, n.input(0))); }

void lower_skip_group_norm(Lowering& n) {
  const Shape shape = shape_of_rank(n, n.input(0), 4, 4);
  const int axis = n.flag("channels_last", true) ? 3 : 1;
  Shape per_channel = {shape[0], 1, 1, 1};
  per_channel[axis] = shape[axis];
  const ValueId skip = n.rank(n.input(3)) == 2 ? n.reshape(n.input(3), per_channel) : n.input(3);
  ValueId sum = combine(n, ScalarOp::kAdd, n.input(0), skip);
  if (n.has_input(4)) sum = combine(n, ScalarOp::kAdd, sum, along_axis(n, n.input(4), axis, 4));
  set_outputs(n, {normalize_groups(n, sum), sum});
}

void lower_gated_rms_norm(Lowering& n) {
  const Shape shape = shape_of_rank(n, n.input(0), 1);
  const Dim width = shape_of_rank(n, n.input(1), 1, 1)[0];
  const ValueId rows =
      n.reshape(n.input(0), joined(sub_shape(shape, 0, shape.size() - 1), {floor_div(shape.back(), width), width}));
  const ValueId y = n.standard("RMSNormalization", {rows, n.input(1)}, with_epsilon(n, 1e-5F));
  const bool is_sigmoid = n.choice("activation", {"silu", "swish", "sigmoid"}) == "sigmoid";
  const ValueId gate = n.standard(is_sigmoid ? "Sigmoid" : "Swish", {n.input(2)});
  n.set_output(combine(n, ScalarOp::kMultiply, n.reshape(y, shape), gate));
}

}  // namespace

Operators normalization_operators() {
  static constexpr Operator kRows[] = {
      {"com.microsoft.EmbedLayerNormalization", 1, lower_embed_norm},
      {"com.microsoft.GatedRMSNorm", 1, lower_gated_rms_norm},
      {"com.microsoft.GroupNorm", 1, lower_group_norm},
      {"com.microsoft.QEmbedLayerNormalization", 1, lower_quantized_embed_norm},
      {"com.microsoft.SkipGroupNorm", 1, lower_skip_group_norm},
      {"com.microsoft.SkipLayerNormalization", 1, lower_skip_norm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", 1, lower_skip_rms_norm},
  };
  return kRows;
}

}  // namespace tenon::onnx::microsoft
