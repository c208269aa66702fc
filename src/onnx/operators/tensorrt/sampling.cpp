// TensorRT's plugins that read images between their pixels.
#include "onnx/operators/interpolation.h"
#include "onnx/operators/tensorrt/parts.h"

namespace tenon::onnx::tensorrt {

ValueId deformable_conv(Lowering& n, bool modulated) {
  read_plugin_identity(n);
  const Integers pads = n.integers("padding").value_or(Integers(2, 0));
  require(pads.size() == 2 || pads.size() == 4, "padding has {} entries, but needs 2 or 4", pads.size());
  // Four are those before and after the rows, then the columns.
  const Attributes attributes = {
      {"strides", n.integers("stride").value_or(Integers(2, 1))},
      {"dilations", n.integers("dilation").value_or(Integers(2, 1))},
      {"pads",
       pads.size() == 2 ? Integers{pads[0], pads[1], pads[0], pads[1]} : Integers{pads[0], pads[2], pads[1], pads[3]}},
      {"group", n.integer(n.has_attribute("groups") ? "groups" : "group", 1)},
      {"offset_group", n.integer(n.has_attribute("deform_groups") ? "deform_groups" : "deformable_group", 1)}};
  const int weights = modulated ? 3 : 2;
  return n.standard(
      "DeformConv",
      {n.input(0), n.input(weights), n.input(1), n.given(weights + 1), modulated ? n.input(2) : Operand()}, attributes);
}

ValueId deformable_attention(Lowering& n) {
  // Each point is written out in one map, so that no sample is stored.
  constexpr int64_t kMostPoints = 128;
  read_plugin_identity(n);
  const std::vector<ValueId> inputs = {n.input(0), index_input(n, 1), index_input(n, 2), n.input(3), n.input(4)};
  const Shape values = shape_of_rank(n, inputs[0], 4, 4), weights = shape_of_rank(n, inputs[4], 5, 5);
  require(weights[0] == values[0] && weights[2] == values[2] && n.shape(inputs[3]) == joined(weights, {2}) &&
              n.shape(inputs[1]) == Shape{weights[3], 2} && n.shape(inputs[2]) == Shape{weights[3]},
          "its levels, locations and weights {} do not fit each other and the values {}", to_string(weights),
          to_string(values));
  const int64_t points = weights[4].constant(), total = (weights[3] * points).constant();
  if (total > kMostPoints)
    fail(ErrorCode::kUnsupported, "it samples {} points for each head, and the limit is {}", total, kMostPoints);
  const auto read = [&](int input, std::vector<Expr> at) {
    return Expr::fetch(input, n.dtype(inputs[input]), std::move(at));
  };
  const DType dtype = n.dtype(inputs[0]);
  Expr sum = Expr::constant(dtype, 0);
  for (int64_t i = 0; i < total; ++i) {
    const Expr level = Expr::integer(i / points);
    const std::vector<Expr> point = {Expr::index(0), Expr::index(1), Expr::index(2), level, Expr::integer(i % points)};
    const auto size = [&](int axis) { return cast(read(1, {level, Expr::integer(axis)}), DType::kI64); };
    const auto taps_along = [&](int axis) {
      std::vector<Expr> at = point;
      at.push_back(Expr::integer(1 - axis));  // A location is (x, y).
      Taps taps = linear_taps(cast(read(3, at), sum.type()) * cast(size(axis), sum.type()) - sum.like(0.5));
      for (Tap& tap : taps) tap.exists = (Expr::integer(0) <= tap.index) & (tap.index < size(axis));
      return taps;
    };
    Taps pixels;
    for (const Tap& row : taps_along(0))
      for (const Tap& column : taps_along(1))
        pixels.push_back({cast(read(2, {level}), DType::kI64) + row.index * size(1) + column.index,
                          *row.weight * *column.weight, *row.exists & *column.exists});
    std::vector<Taps> taps = own_position(0, 4);
    taps[1] = std::move(pixels);
    sum = sum + interpolate(dtype, taps) * cast(read(4, point), sum.type());
  }
  return n.map(inputs, dtype, {values[0], weights[1], values[2], values[3]}, sum);
}

namespace {

void lower_modulated_conv(Lowering& n) { n.set_output(deformable_conv(n, true)); }
void lower_scaled_attention(Lowering& n) { n.set_output(deformable_attention(n)); }

void lower_roi_plugin(Lowering& n) {
  read_plugin_identity(n);
  Attributes attributes = n.passed_on({"output_height", "output_width", "sampling_ratio", "spatial_scale"});
  attributes["mode"] = std::string(n.flag("mode", true) ? "avg" : "max");
  attributes["coordinate_transformation_mode"] =
      std::string(n.flag("coordinate_transformation_mode", true) ? "half_pixel" : "output_half_pixel");
  n.set_output(n.standard("RoiAlign", {n.input(0), n.input(1), n.input(2)}, attributes));
}

}  // namespace

Operators sampling_operators() {
  static constexpr Operator kRows[] = {
      {"ModulatedDeformConv2d", 1, lower_modulated_conv, "TensorRT's plugin, in any domain."},
      {"MultiscaleDeformableAttnPlugin_TRT", 1, lower_scaled_attention, "TensorRT's plugin, in any domain."},
      {"ROIAlign_TRT", 1, lower_roi_plugin, "TensorRT's plugin, in any domain."},
  };
  return kRows;
}

}  // namespace tenon::onnx::tensorrt
