// Resize and its forerunner, Upsample. Positions are worked out in float32, as other runtimes do, so that the nearest
// element is the same one at a tie.
#include <algorithm>
#include <cmath>
#include <utility>

#include "onnx/operators/interpolation.h"

namespace tenon::onnx {
namespace {

struct Method {
  std::string mode, transform, rounding;
  double cubic_a = -0.75, extrapolation = 0;
  bool antialias = false, exclude_outside = false;
};

struct ResizedAxis {
  Dim from, to;
  std::optional<double> scale;  ///< to / from if absent.
  double roi_start = 0, roi_end = 1;

  bool is_unchanged() const { return from == to && scale.value_or(1) == 1 && roi_start == 0 && roi_end == 1; }
};

/// Where in the input the output's element `index` lies.
Expr source_position(const Method& method, const ResizedAxis& axis, const Expr& index) {
  const Expr half = index.like(0.5), one = index.like(1);
  const Expr from = real_size(axis.from, index), to = real_size(axis.to, index), gaps = max(to - one, one);
  const auto unscaled = [&](const Expr& x) { return axis.scale ? x / x.like(*axis.scale) : x * from / to; };
  if (method.transform == "asymmetric") return unscaled(index);
  if (method.transform == "align_corners") return index * (from - one) / gaps;
  if (method.transform == "tf_half_pixel_for_nn") return unscaled(index + half);
  if (method.transform == "tf_crop_and_resize") {
    const Expr span = index.like(axis.roi_end - axis.roi_start) * (from - one);
    return index.like(axis.roi_start) * (from - one) + span * select(one < to, index / gaps, half);
  }
  const Expr centred = unscaled(index + half) - half;
  if (method.transform == "pytorch_half_pixel") return select(one < to, centred, index.like(0));
  return method.transform == "half_pixel_symmetric" ? centred + (from - unscaled(to)) * half : centred;
}

/// The factor, if the method only repeats each element a whole number of times.
std::optional<int64_t> repeat_count(const Method& method, const ResizedAxis& axis) {
  if (method.mode != "nearest" || axis.from.min() < 1) return std::nullopt;
  const Dim factor = floor_div(axis.to, axis.from);
  if (!factor.is_constant() || factor * axis.from != axis.to) return std::nullopt;
  if (axis.scale && *axis.scale != static_cast<double>(factor.constant())) return std::nullopt;
  const bool repeats = method.transform == "asymmetric"
                           ? method.rounding == "floor"
                           : method.transform == "half_pixel" && method.rounding.starts_with("round");
  return repeats ? std::optional(factor.constant()) : std::nullopt;
}

Expr nearest_index(const Expr& at, const std::string& rounding) {
  const Expr shifted = rounding == "round_prefer_floor"  ? at - at.like(0.5)
                       : rounding == "round_prefer_ceil" ? at + at.like(0.5)
                                                         : at;
  const bool up = rounding == "ceil" || rounding == "round_prefer_floor";
  return cast(apply(up ? ScalarOp::kCeil : ScalarOp::kFloor, shifted), DType::kI64);
}

/// The filter, stretched by as much as the axis shrinks.
Taps antialiased_taps(const Method& method, const ResizedAxis& axis, const Expr& at) {
  constexpr double kMaxReach = 256;
  const double least_scale = axis.scale.value_or(static_cast<double>(std::max<int64_t>(axis.to.min(), 1)) /
                                                 static_cast<double>(std::max<int64_t>(axis.from.max(), 1)));
  const double reach = std::ceil((method.mode == "cubic" ? 2 : 1) / std::min(least_scale, 1.0));
  if (reach > kMaxReach)
    fail(ErrorCode::kUnsupported, "antialiasing would read over {} elements for each one. Shrink in two steps",
         2 * kMaxReach);
  const Expr scale = axis.scale ? at.like(*axis.scale) : real_size(axis.to, at) / real_size(axis.from, at);
  const Expr left = cast(floor(at), DType::kI64), share = at - floor(at);
  Taps taps;
  for (int step = 1 - static_cast<int>(reach); step <= reach; ++step) {
    const Expr offset = (at.like(step) - share) * min(scale, at.like(1));
    taps.push_back({left + left.like(step), method.mode == "cubic" ? cubic_weight(offset, method.cubic_a)
                                                                   : max(at.like(1) - abs(offset), at.like(0))});
  }
  return taps;
}

Taps taps_for(const Method& method, const ResizedAxis& axis, const Expr& index, const Expr& at) {
  if (const std::optional<int64_t> count = repeat_count(method, axis)) return {{index / Expr::integer(*count)}};
  if (method.mode == "nearest") return {{nearest_index(at, method.rounding)}};
  Taps taps = method.antialias         ? antialiased_taps(method, axis, at)
              : method.mode == "cubic" ? cubic_taps(at, method.cubic_a)
                                       : linear_taps(at);
  if (!method.antialias && !method.exclude_outside) return taps;
  Expr total = at.like(0);
  for (Tap& tap : taps) {
    if (method.exclude_outside) tap.weight = select(is_inside(tap.index, axis.from), *tap.weight, at.like(0));
    total = total + *tap.weight;
  }
  const Expr factor = at.like(1) / select(equal(total, at.like(0)), at.like(1), total);
  for (Tap& tap : taps) tap.weight = *tap.weight * factor;
  return taps;
}

/// Axes share a map while that reads few elements; a wide filter is cheaper one axis at a time.
ValueId resize(Lowering& n, ValueId x, const Method& method, const std::vector<ResizedAxis>& axes) {
  constexpr size_t kMaxReads = 16;
  const DType dtype = n.dtype(x), real = weight_type(dtype);
  Shape shape = n.shape(x);
  std::vector<Taps> taps = own_position(0, n.rank(x));
  std::optional<Expr> outside;
  size_t reads = 0;
  for (int axis = 0; axis < n.rank(x); ++axis) {
    if (axes[axis].is_unchanged()) continue;
    const Expr at = source_position(method, axes[axis], cast(Expr::index(axis), real));
    Taps along = taps_for(method, axes[axis], Expr::index(axis), at);
    if (reads * along.size() > kMaxReads) {
      x = n.map({x}, real, shape, interpolate(n.dtype(x), std::exchange(taps, own_position(0, n.rank(x)))));
      reads = 0;
    }
    reads = std::max<size_t>(reads, 1) * along.size();
    taps[axis] = std::move(along);
    shape[axis] = axes[axis].to;
    if (method.transform != "tf_crop_and_resize") continue;
    const Expr beyond = (at < at.like(0)) | (real_size(axes[axis].from - 1, at) < at);
    outside = outside ? *outside | beyond : beyond;
  }
  if (reads == 0) return x;
  Expr element = interpolate(n.dtype(x), taps);
  if (outside) element = select(*outside, element.like(method.extrapolation), element);
  return n.map({x}, dtype, shape, is_float(dtype) || method.mode == "nearest" ? element : saturate(element, dtype));
}

Dim scaled_size(const Dim& size, double scale) {
  constexpr double kLargest = 1e15;
  require(scale > 0 && scale * static_cast<double>(size.max()) < kLargest, "the scale {} is out of range", scale);
  if (size.is_constant()) return static_cast<int64_t>(static_cast<float>(size.constant()) * static_cast<float>(scale));
  constexpr int64_t kDenominator = 1024;
  const double numerator = scale * kDenominator;
  if (numerator != std::floor(numerator))
    fail(ErrorCode::kUnsupported, "the dynamic size {} cannot be scaled by {} exactly. Give --shape a fixed size",
         size.to_string(), static_cast<float>(scale));
  return floor_div(size * static_cast<int64_t>(numerator), kDenominator);
}

std::vector<ResizedAxis> unchanged_axes(const Shape& shape) {
  std::vector<ResizedAxis> axes;
  for (const Dim& size : shape) axes.push_back({size, size});
  return axes;
}

void apply_scales(std::vector<ResizedAxis>& axes, const std::vector<int>& chosen, const std::vector<double>& scales) {
  require(scales.size() == chosen.size(), "it has {} scales for {} axes", scales.size(), chosen.size());
  for (size_t i = 0; i < chosen.size(); ++i) {
    ResizedAxis& axis = axes[chosen[i]];
    axis.scale = scales[i];
    axis.to = scales[i] == 1 ? axis.from : scaled_size(axis.from, scales[i]);
  }
}

void apply_sizes(std::vector<ResizedAxis>& axes, const std::vector<int>& chosen, const Shape& sizes,
                 const std::string& policy) {
  require(sizes.size() == chosen.size(), "it has {} sizes for {} axes", sizes.size(), chosen.size());
  for (size_t i = 0; i < chosen.size(); ++i) axes[chosen[i]].to = sizes[i];
  if (policy == "stretch" || chosen.empty()) return;
  const auto scale_of = [&](int axis) {
    require(axes[axis].from != 0, "an empty axis has no aspect ratio");
    return static_cast<double>(axes[axis].to.constant()) / static_cast<double>(axes[axis].from.constant());
  };
  double scale = scale_of(chosen[0]);
  for (const int axis : chosen)
    scale = policy == "not_larger" ? std::min(scale, scale_of(axis)) : std::max(scale, scale_of(axis));
  for (const int axis : chosen) {
    axes[axis].scale = scale;
    axes[axis].to = std::llround(scale * static_cast<double>(axes[axis].from.constant()));
  }
}

/// Upsample, and Resize at opset 10.
void lower_upsample(Lowering& n) {
  const ValueId x = n.input(0);
  const std::vector<double> scales =
      n.opset() < 9 ? n.required<std::vector<double>>("scales") : to_doubles(n.known_tensor(n.input(1)));
  std::vector<ResizedAxis> axes = unchanged_axes(n.shape(x));
  apply_scales(axes, axis_range(0, n.rank(x)), scales);
  const bool nearest = n.choice("mode", {"nearest", "linear", "bilinear"}) == "nearest";
  // The nearest element is the one before when enlarging, and the one after when shrinking.
  ValueId y = x;
  for (const bool shrinking : {true, false}) {
    std::vector<ResizedAxis> some = unchanged_axes(n.shape(y));
    for (size_t axis = 0; axis < axes.size(); ++axis)
      if ((nearest && scales[axis] < 1) == shrinking) some[axis] = axes[axis];
    y = resize(n, y, {nearest ? "nearest" : "linear", "asymmetric", shrinking ? "ceil" : "floor"}, some);
  }
  n.set_output(y);
}

Method read_method(Lowering& n) {
  return {.mode = n.choice("mode", {"nearest", "linear", "cubic"}),
          .transform = n.choice("coordinate_transformation_mode",
                                {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                 "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
          .rounding = n.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
          .cubic_a = n.real("cubic_coeff_a", -0.75F),
          .extrapolation = n.real("extrapolation_value", 0),
          .antialias = n.flag("antialias"),
          .exclude_outside = n.flag("exclude_outside")};
}

void lower_resize(Lowering& n) {
  if (n.opset() < 11) return lower_upsample(n);
  const ValueId x = n.input(0);
  const Method method = read_method(n);
  const std::string policy = n.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const std::vector<int> chosen = axes_or_all(n.integers("axes"), n.rank(x));
  // Before opset 13, an input that is left out is written as an empty tensor.
  const auto is_given = [&](int input) { return n.has_input(input) && product(n.shape(n.input(input))) != 0; };
  const bool has_roi = is_given(1), has_scales = is_given(2), has_sizes = is_given(3);
  require(has_scales != has_sizes, "it needs either scales or sizes");

  std::vector<ResizedAxis> axes = unchanged_axes(n.shape(x));
  if (has_scales) apply_scales(axes, chosen, to_doubles(n.known_tensor(n.input(2))));
  if (has_sizes) apply_sizes(axes, chosen, n.known_dims(n.input(3)), policy);
  if (has_roi && method.transform == "tf_crop_and_resize") {
    const std::vector<double> roi = to_doubles(n.known_tensor(n.input(1)));
    require(roi.size() == 2 * chosen.size(), "its roi has {} entries for {} axes", roi.size(), chosen.size());
    for (size_t i = 0; i < chosen.size(); ++i) {
      axes[chosen[i]].roi_start = roi[i];
      axes[chosen[i]].roi_end = roi[chosen.size() + i];
    }
  }
  n.set_output(resize(n, x, method, axes));
}

}  // namespace

Operators resize_operators() {
  static constexpr Operator kRows[] = {
      {"Resize", 10, lower_resize, "A scale for a dynamic size must be a multiple of 1/1024."},
      {"Upsample", 7, lower_upsample, "A scale for a dynamic size must be a multiple of 1/1024."},
  };
  return kRows;
}

}  // namespace tenon::onnx
