// The plugins that mmdeploy and mmcv write into the models that they export for TensorRT.
#include <cmath>

#include "onnx/operators/tensorrt/parts.h"

namespace tenon::onnx::mmdeploy {
namespace {

void lower_detections(Lowering& n) {
  tensorrt::read_plugin_identity(n);
  const bool is_normalized = n.flag("is_normalized", true), clips = n.flag("clip_boxes", true);
  const tensorrt::Detections found = tensorrt::suppress_by_class(
      n, {n.required<int64_t>("num_classes"), n.integer("background_label_id", -1), n.required<int64_t>("topk"),
          n.required<int64_t>("keep_topk"), n.required<double>("score_threshold"), n.required<double>("iou_threshold"),
          clips && is_normalized});
  n.set_output(n.concat({found.boxes, insert_axis(n, n.cast(found.scores, n.dtype(found.boxes)), 2)}, 2));
  n.set_output(1, found.classes);
  if (n.flag("return_index")) n.set_output(2, found.positions);
}

/// An attribute that numbers one of `choices`.
std::string numbered_choice(Lowering& n, std::string_view name, const std::vector<std::string>& choices) {
  const int64_t number = n.integer(name, 0);
  require(number >= 0 && number < std::ssize(choices), "{} is {}, and must be from 0 to {}", name, number,
          choices.size() - 1);
  return choices[number];
}

void lower_grid_sampler(Lowering& n) {
  Attributes attributes = n.passed_on({"align_corners"});
  attributes["mode"] = numbered_choice(n, "interpolation_mode", {"linear", "nearest", "cubic"});
  attributes["padding_mode"] = numbered_choice(n, "padding_mode", {"zeros", "border", "reflection"});
  n.set_output(n.standard("GridSample", {n.input(0), n.input(1)}, attributes));
}

template <bool kIsModulated>
void lower_deformable_conv(Lowering& n) {
  n.ignore({"im2col_step"});  // How many images to unfold at once.
  n.only("bias", n.has_input(kIsModulated ? 4 : 3) ? 1 : 0);
  n.set_output(tensorrt::deformable_conv(n, kIsModulated));
}

void lower_deformable_attention(Lowering& n) {
  n.ignore({"im2col_step"});
  const ValueId y = tensorrt::deformable_attention(n);
  const Shape shape = n.shape(y);
  n.set_output(n.reshape(y, {shape[0], shape[1], shape[2] * shape[3]}));
}

/// From rows of (image, left, top, right, bottom).
struct Regions {
  ValueId images, corners;
};

Regions regions_in(Lowering& n, int input) {
  const ValueId rows = n.input(input);
  require(shape_of_rank(n, rows, 2, 2)[1] == 5, "its regions have the shape {}, but need 5 columns",
          to_string(n.shape(rows)));
  return {n.cast(flattened(n, n.slice(rows, 1, 0, 1)), DType::kI64), n.slice(rows, 1, 1, 4)};
}

ValueId align(Lowering& n, ValueId x, const Regions& regions, double scale) {
  Attributes attributes = n.passed_on({"output_height", "output_width", "sampling_ratio"});
  attributes["spatial_scale"] = static_cast<float>(scale);
  attributes["coordinate_transformation_mode"] =
      std::string(n.flag("aligned", true) ? "half_pixel" : "output_half_pixel");
  return n.standard("RoiAlign", {x, regions.corners, regions.images}, attributes);
}

void lower_one_level(Lowering& n) {
  n.choice("mode", {"avg"});
  n.set_output(align(n, n.input(0), regions_in(n, 1), n.real("spatial_scale", 1)));
}

/// A box takes the level at which its side is from 1 to 2 times `finest_scale`, as levels halve.
void lower_pyramid(Lowering& n) {
  n.only("pool_mode", 1);
  const auto strides = n.required<std::vector<double>>("featmap_strides");
  require(!strides.empty() && std::ssize(strides) == n.input_count() - 1, "it has {} featmap_strides for {} levels",
          strides.size(), n.input_count() - 1);
  Regions regions = regions_in(n, 0);
  const ValueId given = regions.corners;
  const auto edge = [&](const Expr& column) { return Expr::fetch(0, n.dtype(given), {Expr::index(0), column}); };
  if (const double factor = n.real("roi_scale_factor", -1); factor > 0 && factor != 1) {
    const Expr own = edge(Expr::index(1)), opposite = edge(apply(ScalarOp::kXor, Expr::index(1), Expr::integer(2)));
    regions.corners = n.map({given}, n.dtype(given), n.shape(given),
                            (own + opposite + (own - opposite) * own.like(factor)) * own.like(0.5));
  }
  const auto side = [&](int first) { return edge(Expr::integer(first + 2)) - edge(Expr::integer(first)); };
  const Expr root = sqrt(side(0) * side(1));
  const Expr size = root / root.like(static_cast<double>(n.integer("finest_scale", 56))) + root.like(1e-6);
  ValueId y = align(n, n.input(1), regions, 1 / strides[0]);
  for (int level = 1; level < std::ssize(strides); ++level) {
    const ValueId coarser = align(n, n.input(1 + level), regions, 1 / strides[level]);
    const DType dtype = n.dtype(y);
    y = n.map({given, y, coarser}, dtype, n.shape(y),
              select(size.like(std::ldexp(1.0, level)) <= size, Expr::input(2, dtype), Expr::input(1, dtype)));
  }
  n.set_output(y);
}

void lower_instance_norm(Lowering& n) {
  n.set_output(n.standard("InstanceNormalization", {n.input(0), n.input(1), n.input(2)}, n.passed_on({"epsilon"})));
}

/// data[batch..., index[batch..., i], rest...]
void lower_gather_top(Lowering& n) {
  const int rank = static_cast<int>(shape_of_rank(n, n.input(1), 1).size());
  n.set_output(
      n.standard("GatherND", {n.input(0), insert_axis(n, n.input(1), rank)}, {{"batch_dims", int64_t{rank - 1}}}));
}

/// Each base anchor at each cell of a grid. The other two inputs only give the grid's sizes.
void lower_grid_priors(Lowering& n) {
  const ValueId base = n.input(0);
  require(shape_of_rank(n, base, 2, 2)[1] == 4, "its base anchors have the shape {}, but need 4 columns",
          to_string(n.shape(base)));
  const Shape shape = {shape_of_rank(n, n.input(1), 1)[0], shape_of_rank(n, n.input(2), 1)[0], n.shape(base)[0], 4};
  const Expr is_x = equal(apply(ScalarOp::kRemainder, Expr::index(3), Expr::integer(2)), Expr::integer(0));
  const Expr shift = select(is_x, Expr::index(1) * Expr::integer(n.required<int64_t>("stride_w")),
                            Expr::index(0) * Expr::integer(n.required<int64_t>("stride_h")));
  const Expr corner = Expr::fetch(0, n.dtype(base), indices(2, 4));
  const ValueId anchors = n.map({base}, n.dtype(base), shape, corner + cast(shift, corner.type()));
  n.set_output(n.reshape(anchors, {product(sub_shape(shape, 0, 3)), 4}));
}

}  // namespace

Operators plugin_operators() {
  static constexpr Operator kRows[] = {
      {"GatherTopk", 1, lower_gather_top, "mmdeploy's plugin, in any domain."},
      {"GridPriorsTRT", 1, lower_grid_priors, "mmdeploy's plugin, in any domain."},
      {"MMCVDeformConv2d", 1, lower_deformable_conv<false>, "mmdeploy's plugin, in any domain."},
      {"MMCVInstanceNormalization", 1, lower_instance_norm, "mmdeploy's plugin, in any domain."},
      {"MMCVModulatedDeformConv2d", 1, lower_deformable_conv<true>, "mmdeploy's plugin, in any domain."},
      {"MMCVMultiLevelRoiAlign", 1, lower_pyramid, "mmdeploy's plugin, in any domain. Averages only."},
      {"MMCVMultiScaleDeformableAttention", 1, lower_deformable_attention, "mmdeploy's plugin, in any domain."},
      {"MMCVRoiAlign", 1, lower_one_level, "mmdeploy's plugin, in any domain. Averages only."},
      {"TRTBatchedNMS", 1, lower_detections, "mmdeploy's plugin, in any domain."},
      {"grid_sampler", 1, lower_grid_sampler, "mmdeploy's plugin, in any domain."},
  };
  return kRows;
}

}  // namespace tenon::onnx::mmdeploy
