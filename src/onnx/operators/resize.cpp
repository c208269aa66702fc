// Resize and its forerunner, Upsample. Positions are worked out in float32, as other runtimes do, so that the nearest
// element is the same one at a tie.
#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "onnx/agreement.h"
#include "onnx/data_sizes.h"
#include "onnx/importer.h"
#include "onnx/operators/interpolation.h"

namespace tenon::onnx {
namespace {

/// A rounding for before opset 11: the nearest element is the one before when enlarging, and after when shrinking.
constexpr const char* kByScale = "by scale";

struct Method {
  std::string mode, transform, rounding;
  double cubic_a = -0.75, extrapolation = 0;
  bool antialias = false, exclude_outside = false;
};

/// A scale, or an end of a region: fixed, or a scalar that the run computes.
struct ResizeFactor {
  double fixed = 0;
  std::optional<ValueId> varying;

  bool is(double value) const { return !varying && fixed == value; }
};

struct ResizedAxis {
  Dim from, to;
  std::optional<ResizeFactor> scale;  ///< to / from if absent.
  ResizeFactor roi_start = {0}, roi_end = {1};

  bool is_unchanged() const { return from == to && (!scale || scale->is(1)) && roi_start.is(0) && roi_end.is(1); }
};

/// The factors of one axis as expressions of the type of `like`. Those that vary are added to a map's `inputs`.
struct AxisTerms {
  AxisTerms(Lowering& n, const ResizedAxis& axis, const Expr& like, std::vector<ValueId>& inputs)
      : roi_start(like), roi_span(like) {
    const auto read = [&](const ResizeFactor& factor) {
      if (!factor.varying) return like.like(factor.fixed);
      inputs.push_back(*factor.varying);
      return cast(Expr::fetch(static_cast<int>(inputs.size()) - 1, n.dtype(*factor.varying), {}), like.type());
    };
    if (axis.scale) scale = read(*axis.scale);
    roi_start = read(axis.roi_start);
    roi_span = axis.roi_start.varying || axis.roi_end.varying ? read(axis.roi_end) - roi_start
                                                              : like.like(axis.roi_end.fixed - axis.roi_start.fixed);
  }

  std::optional<Expr> scale;
  Expr roi_start, roi_span;
};

/// Where in the input the output's element `index` lies.
Expr source_position(const Method& method, const ResizedAxis& axis, const AxisTerms& terms, const Expr& index) {
  const Expr half = index.like(0.5), one = index.like(1);
  const Expr from = real_size(axis.from, index), to = real_size(axis.to, index), gaps = max(to - one, one);
  const auto unscaled = [&](const Expr& x) { return terms.scale ? x / *terms.scale : x * from / to; };
  if (method.transform == "asymmetric") return unscaled(index);
  if (method.transform == "align_corners") return index * (from - one) / gaps;
  if (method.transform == "tf_half_pixel_for_nn") return unscaled(index + half);
  if (method.transform == "tf_crop_and_resize") {
    const Expr span = terms.roi_span * (from - one);
    return terms.roi_start * (from - one) + span * select(one < to, index / gaps, half);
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
  if (axis.scale && !axis.scale->is(static_cast<double>(factor.constant()))) return std::nullopt;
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
Taps antialiased_taps(const Method& method, const ResizedAxis& axis, const AxisTerms& terms, const Expr& at) {
  constexpr double kMaxReach = 256;
  const double least_scale = axis.scale && !axis.scale->varying
                                 ? axis.scale->fixed
                                 : static_cast<double>(std::max<int64_t>(axis.to.min(), 1)) /
                                       static_cast<double>(std::max<int64_t>(axis.from.max(), 1));
  const double reach = std::ceil((method.mode == "cubic" ? 2 : 1) / std::min(least_scale, 1.0));
  if (reach > kMaxReach)
    fail(ErrorCode::kUnsupported, "antialiasing would read over {} elements for each one. Shrink in two steps",
         2 * kMaxReach);
  const Expr scale = terms.scale ? *terms.scale : real_size(axis.to, at) / real_size(axis.from, at);
  const Expr left = cast(floor(at), DType::kI64), share = at - floor(at);
  Taps taps;
  for (int step = 1 - static_cast<int>(reach); step <= reach; ++step) {
    const Expr offset = (at.like(step) - share) * min(scale, at.like(1));
    taps.push_back({left + left.like(step), method.mode == "cubic" ? cubic_weight(offset, method.cubic_a)
                                                                   : max(at.like(1) - abs(offset), at.like(0))});
  }
  return taps;
}

Taps taps_for(const Method& method, const ResizedAxis& axis, const AxisTerms& terms, const Expr& index,
              const Expr& at) {
  if (const std::optional<int64_t> count = repeat_count(method, axis)) return {{index / Expr::integer(*count)}};
  if (method.mode == "nearest" && method.rounding == kByScale && terms.scale)
    return {{select(*terms.scale < at.like(1), nearest_index(at, "ceil"), nearest_index(at, "floor"))}};
  if (method.mode == "nearest") return {{nearest_index(at, method.rounding)}};
  Taps taps = method.antialias         ? antialiased_taps(method, axis, terms, at)
              : method.mode == "cubic" ? cubic_taps(at, method.cubic_a)
                                       : linear_taps(at);
  if (!method.antialias && !method.exclude_outside) return taps;
  Expr total = at.like(0);
  for (Tap& tap : taps) {
    if (method.exclude_outside) tap.weight = select(is_inside(tap.index, axis.from), *tap.weight, at.like(0));
    tap.is_never_zero = false;
    total = total + *tap.weight;
  }
  const Expr factor = at.like(1) / select(equal(total, at.like(0)), at.like(1), total);
  for (Tap& tap : taps) tap.weight = *tap.weight * factor;
  return taps;
}

/// Axes share a map while that reads few elements; a wide filter is cheaper one axis at a time.
ValueId resize(Lowering& n, ValueId x, const Method& method, const std::vector<ResizedAxis>& axes) {
  constexpr size_t kMaxReads = 8;
  const DType dtype = n.dtype(x), real = weight_type(dtype);
  Shape shape = n.shape(x);
  std::vector<Taps> taps = own_position(0, n.rank(x));
  std::optional<Expr> outside;
  std::vector<ValueId> inputs = {x};
  size_t reads = 0;
  for (int axis = 0; axis < n.rank(x); ++axis) {
    if (axes[axis].is_unchanged()) continue;
    const Expr index = cast(Expr::index(axis), real);
    const AxisTerms terms(n, axes[axis], index, inputs);
    const Expr at = source_position(method, axes[axis], terms, index);
    Taps along = taps_for(method, axes[axis], terms, Expr::index(axis), at);
    if (reads * along.size() > kMaxReads) {
      inputs[0] = x =
          n.map(inputs, real, shape, interpolate(n.dtype(x), std::exchange(taps, own_position(0, n.rank(x)))));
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
  return n.map(inputs, dtype, shape, is_float(dtype) || method.mode == "nearest" ? element : saturate(element, dtype));
}

std::vector<ResizeFactor> factors_in(Lowering& n, ValueId list) {
  std::vector<ResizeFactor> factors;
  if (const std::optional<Tensor> known = n.importer().folder().tensor(list)) {
    for (const double value : to_doubles(*known)) factors.push_back({value});
    return factors;
  }
  for (int64_t i = 0; i < count_of_sizes(n, list); ++i) {
    const ValueId element = element_alone(n, list, i);
    const std::optional<Tensor> known = n.importer().folder().tensor(element);
    factors.push_back(known ? ResizeFactor{to_doubles(*known)[0]} : ResizeFactor{.varying = element});
  }
  return factors;
}

/// The size times the scale in float32, rounded down.
Dim scaled_size(Lowering& n, const Dim& size, const ResizeFactor& scale) {
  constexpr double kLargest = 1e15;
  constexpr int64_t kDenominator = 1024, kExactInFloats = int64_t{1} << 24;
  if (!scale.varying) {
    require(scale.fixed > 0 && scale.fixed * static_cast<double>(std::max<int64_t>(size.max(), 1)) < kLargest,
            "the scale {} is out of range", scale.fixed);
    if (size.is_constant())
      return static_cast<int64_t>(static_cast<float>(size.constant()) * static_cast<float>(scale.fixed));
    const auto numerator = static_cast<int64_t>(scale.fixed * kDenominator);
    if (static_cast<double>(numerator) == scale.fixed * kDenominator &&
        size.max() <= kExactInFloats / (numerator >> std::countr_zero<uint64_t>(numerator)))
      return floor_div(size * numerator, kDenominator);
  }
  const ValueId factor = scale.varying ? *scale.varying : filled(n, DType::kF32, {}, scale.fixed);
  return size_at(n, n.elementwise({factor}, [&](Exprs e) { return cast(real_size(size, e[0]) * e[0], DType::kI64); }));
}

/// Where data gives a scale or a size for every axis, memory for the bounds of all would be out of reach. The batch
/// and the channels are then taken to stay as they are, and the run checks that.
bool keeps_leading_axes(Lowering& n, ValueId list, int rank) {
  if (rank < 3 || product(n.shape(list)) != rank) return false;
  for (int axis = 0; axis < rank; ++axis)
    if (!n.importer().folder().waits_for_data(element_alone(n, list, axis))) return false;
  return true;
}

void require_kept(Lowering& n, ValueId list, int axis, const Dim& wanted) {
  const ValueId differs = n.elementwise({element_alone(n, list, axis)}, [&](Exprs e) {
    return cast(!equal(e[0], real_size(wanted, e[0])), DType::kI64);
  });
  check_in_run(n, size_at(n, differs),
               tenon::format("axis {} to keep its size, as data gives those of all axes", axis));
}

std::vector<ResizeFactor> scales_in(Lowering& n, ValueId list, int rank) {
  std::vector<ResizeFactor> scales = factors_in(n, list);
  if (!keeps_leading_axes(n, list, rank)) return scales;
  for (const int axis : {0, 1}) {
    require_kept(n, list, axis, 1);
    scales[axis] = {1};
  }
  return scales;
}

Shape target_sizes(Lowering& n, ValueId list, const Shape& from, const std::vector<int>& chosen) {
  if (!keeps_leading_axes(n, list, std::ssize(from)) || chosen.size() != from.size()) return sizes_in(n, list);
  Shape sizes;
  for (int i = 0; i < std::ssize(chosen); ++i) {
    if (chosen[i] < 2) require_kept(n, list, i, from[chosen[i]]);
    sizes.push_back(chosen[i] < 2 ? from[chosen[i]] : size_at(n, list, i));
  }
  return sizes;
}

std::vector<ResizedAxis> unchanged_axes(const Shape& shape) {
  std::vector<ResizedAxis> axes;
  for (const Dim& size : shape) axes.push_back({size, size});
  return axes;
}

void apply_scales(Lowering& n, std::vector<ResizedAxis>& axes, const std::vector<int>& chosen,
                  const std::vector<ResizeFactor>& scales) {
  require(scales.size() == chosen.size(), "it has {} scales for {} axes", scales.size(), chosen.size());
  for (size_t i = 0; i < chosen.size(); ++i) {
    ResizedAxis& axis = axes[chosen[i]];
    axis.scale = scales[i];
    axis.to = scales[i].is(1) ? axis.from : scaled_size(n, axis.from, scales[i]);
  }
}

void apply_sizes(Lowering& n, std::vector<ResizedAxis>& axes, const std::vector<int>& chosen, const Shape& sizes,
                 const std::string& policy) {
  require(sizes.size() == chosen.size(), "it has {} sizes for {} axes", sizes.size(), chosen.size());
  for (size_t i = 0; i < chosen.size(); ++i) axes[chosen[i]].to = sizes[i];
  if (policy == "stretch" || chosen.empty()) return;
  const bool fits_inside = policy == "not_larger";
  const Expr half = Expr::constant(DType::kF64, 0.5);
  const auto scale_of = [&](int axis) {
    require(axes[axis].from != 0, "an empty axis has no aspect ratio");
    return real_size(axes[axis].to, half) / real_size(axes[axis].from, half);
  };
  Expr ratio = scale_of(chosen[0]);
  for (const int axis : chosen) ratio = fits_inside ? min(ratio, scale_of(axis)) : max(ratio, scale_of(axis));
  const ValueId scale = n.map({}, DType::kF64, {}, ratio);
  for (const int axis : chosen) {
    ResizedAxis& one = axes[axis];
    one.scale = factors_in(n, scale).front();
    const ValueId rounded =
        n.elementwise({scale}, [&](Exprs e) { return cast(e[0] * real_size(one.from, half) + half, DType::kI64); });
    one.to = size_at(n, rounded, 0, fits_inside ? std::optional(one.to.max()) : std::nullopt);
  }
}

/// Upsample, and Resize at opset 10.
void lower_upsample(Lowering& n) {
  const ValueId x = n.input(0);
  std::vector<ResizeFactor> scales;
  if (n.opset() >= 9) {
    scales = scales_in(n, n.input(1), n.rank(x));
  } else {
    for (const double scale : n.required<std::vector<double>>("scales")) scales.push_back({scale});
  }
  std::vector<ResizedAxis> axes = unchanged_axes(n.shape(x));
  apply_scales(n, axes, axis_range(0, n.rank(x)), scales);
  const bool nearest = n.choice("mode", {"nearest", "linear", "bilinear"}) == "nearest";
  ValueId y = x;
  for (const std::string_view rounding : {"ceil", "floor", kByScale}) {
    std::vector<ResizedAxis> some = unchanged_axes(n.shape(y));
    for (size_t axis = 0; axis < axes.size(); ++axis)
      if (rounding == (!nearest                 ? "floor"
                       : scales[axis].varying   ? kByScale
                       : scales[axis].fixed < 1 ? "ceil"
                                                : "floor"))
        some[axis] = axes[axis];
    y = resize(n, y, {nearest ? "nearest" : "linear", "asymmetric", std::string(rounding)}, some);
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
  if (has_scales) apply_scales(n, axes, chosen, scales_in(n, n.input(2), n.rank(x)));
  if (has_sizes) apply_sizes(n, axes, chosen, target_sizes(n, n.input(3), n.shape(x), chosen), policy);
  if (has_roi && method.transform == "tf_crop_and_resize") {
    const std::vector<ResizeFactor> roi = factors_in(n, n.input(1));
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
      {"Resize", 10, lower_resize, "If data gives every axis its size or scale, the first two must stay as they are."},
      {"Upsample", 7, lower_upsample,
       "If data gives every axis its size or scale, the first two must stay as they are."},
  };
  return kRows;
}

}  // namespace tenon::onnx
