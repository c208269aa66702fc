// ConvTranspose as a sub-pixel convolution. Input i and tap t meet at output i * stride + t * dilation, so each
// remainder of the output's position by the stride, its phase, sees its own few taps. One ordinary convolution
// computes all phases as extra filters, and views then interleave them.
#include "onnx/operators/windows.h"

namespace tenon::onnx {
namespace {

struct TransposedAxis {
  int64_t size, stride, dilation;  ///< The node's.
  WindowAxis window;               ///< The convolution's.
  Dim start, length;               ///< What is kept of the interleaved phases.
};

/// The result is `length` elements of the full one, from `before` on.
TransposedAxis plan_axis(int64_t size, int64_t stride, int64_t dilation, const Dim& input, const Dim& before,
                         const Dim& length) {
  WindowAxis window = {.size = size, .dilation = dilation};
  if (stride > 1) window = {.size = (size - 1) * dilation / stride + 1};
  const Dim reach = extent_of(window) - 1, skipped = min(floor_div(before, stride), reach);
  window.pad_before = reach - skipped;
  window.pad_after = max(ceil_div(before + length, stride) - input, 0);
  return {size, stride, dilation, window, before - skipped * stride, length};
}

std::vector<TransposedAxis> read_axes(Lowering& n, const Shape& input, const Integers& sizes) {
  const size_t count = sizes.size();
  const Integers strides = window_attribute(n, "strides", count, 1), pads = window_attribute(n, "pads", 2 * count, 0);
  const Integers dilations = window_attribute(n, "dilations", count, 1);
  const Integers extra = window_attribute(n, "output_padding", count, 0);
  const std::string padding = n.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  Integers wanted = n.integers("output_shape").value_or(Integers());
  if (wanted.size() == count + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  require(wanted.empty() || wanted.size() == count, "output_shape has {} entries, but needs {}", wanted.size(), count);

  std::vector<TransposedAxis> axes;
  for (size_t i = 0; i < count; ++i) {
    require(sizes[i] > 0, "a window has the size {}", sizes[i]);
    const Dim& size = input[i + 2];
    const Dim full = (size - 1) * strides[i] + extent_of({.size = sizes[i], .dilation = dilations[i]}) + extra[i];
    Dim before = pads[i], length = full - pads[i] - pads[count + i];
    if (!wanted.empty() || padding.starts_with("SAME")) {
      length = wanted.empty() ? size * strides[i] : wanted[i];
      const Dim total = max(full - length, 0);
      before = padding == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2);
    }
    axes.push_back(plan_axis(sizes[i], strides[i], dilations[i], size, before, length));
  }
  return axes;
}

/// w[C, K / groups, taps...] -> [groups * phases * K / groups, C / groups, each phase's taps, reversed...]. A phase
/// with fewer taps than another has zeros for the rest.
ValueId phase_filters(Lowering& n, ValueId w, int64_t groups, const std::vector<TransposedAxis>& axes,
                      const Dim& phases) {
  const Dim inputs = floor_div(n.shape(w)[0], groups), filters = n.shape(w)[1];
  Expr rest = Expr::index(0), exists = Expr::constant(DType::kBool, 1);
  const auto take = [&](const Dim& size) {
    const Expr digit = apply(ScalarOp::kRemainder, rest, Expr::size(size));
    rest = rest / Expr::size(size);
    return digit;
  };
  std::vector<Expr> position(axes.size() + 2, take(filters));
  Shape shape = {groups * phases * filters, inputs};
  for (const TransposedAxis& axis : axes) shape.emplace_back(axis.window.size);
  for (int i = static_cast<int>(axes.size()) - 1; i >= 0; --i) {
    const TransposedAxis& axis = axes[i];
    Expr& tap = position[i + 2] = Expr::integer(axis.window.size - 1) - Expr::index(i + 2);
    if (axis.stride == 1) continue;
    const Expr offset = take(axis.stride) + tap * Expr::integer(axis.stride), dilation = Expr::integer(axis.dilation);
    tap = offset / dilation;
    exists = exists & equal(tap * dilation, offset) & (tap < Expr::integer(axis.size));
  }
  position[0] = rest * Expr::size(inputs) + Expr::index(1);
  const Expr weight = Expr::fetch(0, n.dtype(w), position);
  return n.map({w}, n.dtype(w), shape, select(exists, weight, weight.like(0)));
}

/// y[N, groups * phases * filters, steps...] -> [N, groups * filters, lengths...].
ValueId interleave(Lowering& n, ValueId y, int64_t groups, const Dim& filters,
                   const std::vector<TransposedAxis>& axes) {
  const Shape computed = n.shape(y);
  Shape strides, merged = {computed[0], groups * filters};
  for (const TransposedAxis& axis : axes)
    if (axis.stride > 1) strides.emplace_back(axis.stride);
  const int filter_axis = 2 + static_cast<int>(strides.size());
  std::vector<int> perm = {0, 1, filter_axis};
  for (int i = 0, phase_axis = 2; i < std::ssize(axes); ++i) {
    perm.push_back(filter_axis + 1 + i);
    if (axes[i].stride > 1) perm.push_back(phase_axis++);
    merged.push_back(computed[i + 2] * axes[i].stride);
  }
  const Shape split = joined(joined({computed[0], groups}, strides, {filters}), sub_shape(computed, 2));
  y = n.reshape(n.transpose(n.reshape(y, split), perm), merged);
  for (int i = 0; i < std::ssize(axes); ++i) y = n.slice(y, i + 2, axes[i].start, axes[i].length);
  return y;
}

}  // namespace

void lower_conv_transpose(Lowering& n) {
  const ValueId x = n.input(0), w = n.input(1);
  require_same_type(n, {x, w});
  const Integers sizes = filter_sizes(n, w);
  const Shape input = shape_of_rank(n, x, n.rank(w), n.rank(w));
  const std::vector<TransposedAxis> axes = read_axes(n, input, sizes);
  Conv conv{.groups = n.integer("group", 1)};
  require(conv.groups > 0, "group is {}, and must be positive", conv.groups);
  require(n.shape(w)[0] == input[1], "the weights {} do not fit the input {}", to_string(n.shape(w)), to_string(input));

  const Dim filters = n.shape(w)[1];
  Dim phases = 1;
  for (const TransposedAxis& axis : axes) {
    conv.window.push_back(axis.window);
    phases = phases * axis.stride;
  }
  std::optional<ValueId> bias = n.optional_input(2);
  if (bias) {
    const ValueId repeated =
        n.broadcast_to(n.reshape(*bias, {conv.groups, 1, filters}), {conv.groups, phases, filters});
    bias = n.reshape(repeated, {conv.groups * phases * filters});
  }
  const ValueId y = n.conv(x, phase_filters(n, w, conv.groups, axes, phases), bias, conv);
  n.set_output(interleave(n, y, conv.groups, filters, axes));
}

}  // namespace tenon::onnx
