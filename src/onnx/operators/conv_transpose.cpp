// ConvTranspose as a sub-pixel convolution. Input i and tap t meet at output i * stride + t * dilation, so each
// remainder of the output's position by the stride, its phase, sees its own few taps. One ordinary convolution computes
// all the phases that read the same inputs, as extra filters, and views then interleave them. A phase never borrows a
// wider window with zeros for weights, since those would turn an infinity that it does not depend on into NaN.
#include <algorithm>
#include <map>
#include <numeric>

#include "onnx/importer.h"
#include "onnx/operators/windows.h"

namespace tenon::onnx {
namespace {

/// Neighbouring phases of one axis. At step j, each reads the inputs j - delay - m * spacing, for m below `taps`.
struct Phases {
  int64_t first, count;
  int64_t taps = 0, delay = 0;
};

struct TransposedAxis {
  int64_t stride, dilation;  ///< The node's.
  int64_t spacing;
  std::vector<Phases> runs;
  Dim input;
  Dim skipped, end;   ///< The steps that are computed.
  Dim start, length;  ///< What is kept of the interleaved phases.

  int64_t reach(const Phases& run) const { return run.delay + (run.taps - 1) * spacing; }
  WindowAxis window(const Phases& run) const {
    return {run.taps, 1, run.taps > 1 ? spacing : 1, reach(run) - skipped, end - input - run.delay};
  }
};

std::vector<Phases> phases_of(int64_t size, int64_t stride, int64_t dilation) {
  const int64_t period = stride / std::gcd(stride, dilation);
  std::map<int64_t, Phases> with_taps;
  for (int64_t tap = 0; tap < std::min(size, period); ++tap) {
    const int64_t phase = tap * dilation % stride;
    with_taps[phase] = {phase, 1, (size - 1 - tap) / period + 1, tap * dilation / stride};
  }
  std::vector<Phases> runs;
  int64_t next = 0;
  for (const auto& [phase, run] : with_taps) {
    if (phase > next) runs.push_back({next, phase - next});
    if (!runs.empty() && runs.back().taps == run.taps && runs.back().delay == run.delay) {
      ++runs.back().count;
    } else {
      runs.push_back(run);
    }
    next = phase + 1;
  }
  if (next < stride) runs.push_back({next, stride - next});
  return runs;
}

/// The result is `length` elements of the full one, from `before` on.
TransposedAxis plan_axis(int64_t size, int64_t stride, int64_t dilation, const Dim& input, const Dim& before,
                         const Dim& length) {
  TransposedAxis axis = {stride, dilation, dilation / std::gcd(stride, dilation), phases_of(size, stride, dilation),
                         input};
  // No convolution's padding may be negative.
  int64_t least_reach = INT64_MAX, most_delay = 0;
  for (const Phases& run : axis.runs) {
    if (run.taps > 0) least_reach = std::min(least_reach, axis.reach(run));
    most_delay = std::max(most_delay, run.delay);
  }
  axis.skipped = min(floor_div(before, stride), least_reach);
  axis.end = input + max(ceil_div(before + length, stride) - input, most_delay);
  axis.start = before - axis.skipped * stride;
  axis.length = length;
  return axis;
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
    n.importer().count_steps(std::min(sizes[i], strides[i]));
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

/// Computes the phases of one node, with a convolution for each choice of one run along every axis.
class PhaseConvolutions {
 public:
  PhaseConvolutions(Lowering& n, int64_t groups, const std::vector<TransposedAxis>& axes)
      : n_(n), x_(n.input(0)), w_(n.input(1)), groups_(groups), filters_(n.shape(w_)[1]), axes_(axes) {
    for (const TransposedAxis& axis : axes) steps_.push_back(axis.end - axis.skipped);
  }

  /// [N, groups * phases * filters, steps...], for these runs.
  ValueId convolve(const std::vector<Phases>& runs) {
    n_.importer().count_steps(1);
    const Dim phases = count_of(runs), channels = groups_ * phases * filters_;
    std::optional<ValueId> bias = n_.optional_input(2);
    if (bias)
      bias = flattened(n_, n_.broadcast_to(n_.reshape(*bias, {groups_, 1, filters_}), {groups_, phases, filters_}));
    if (std::ranges::any_of(runs, [](const Phases& run) { return run.taps == 0; })) {
      const Shape shape = with_channels({channels});
      return bias ? n_.broadcast_to(along_axis(n_, n_.cast(*bias, n_.dtype(x_)), 1, n_.rank(x_)), shape)
                  : filled(n_, n_.dtype(x_), shape, 0);
    }
    Conv conv = {.groups = groups_};
    for (size_t i = 0; i < runs.size(); ++i) conv.window.push_back(axes_[i].window(runs[i]));
    return n_.conv(x_, filters_of(runs), bias, conv);
  }

  /// [N, phases * groups * filters, steps...], for these runs of the first axes and all phases of the others.
  ValueId join(std::vector<Phases> runs) {
    const Dim phases = count_of(runs);
    const auto merged = [&](ValueId y, int count) {
      return n_.reshape(y, with_channels({product(sub_shape(n_.shape(y), 1, 1 + count))}));
    };
    if (runs.size() == axes_.size()) {
      const ValueId y = convolve(runs);
      if (groups_ == 1 || phases == 1) return y;
      std::vector<int> perm = axis_range(0, n_.rank(y) + 2);
      std::swap(perm[1], perm[2]);
      return merged(n_.transpose(n_.reshape(y, with_channels({groups_, phases, filters_})), perm), 3);
    }
    std::vector<ValueId> parts;
    for (const Phases& run : axes_[runs.size()].runs) {
      runs.push_back(run);
      const ValueId y = join(runs);
      parts.push_back(phases == 1 ? y : n_.reshape(y, with_channels({phases, floor_div(n_.shape(y)[1], phases)})));
      runs.pop_back();
    }
    return phases == 1 ? n_.concat(parts, 1) : merged(n_.concat(parts, 2), 2);
  }

 private:
  static Dim count_of(const std::vector<Phases>& runs) {
    Dim count = 1;
    for (const Phases& run : runs) count = count * run.count;
    return count;
  }

  Shape with_channels(const Shape& channels) { return joined({n_.shape(x_)[0]}, channels, steps_); }

  /// w[C, K / groups, taps...] -> [groups * phases * K / groups, C / groups, each phase's taps, reversed...].
  ValueId filters_of(const std::vector<Phases>& runs) {
    const Dim inputs = floor_div(n_.shape(w_)[0], groups_);
    Expr rest = Expr::index(0);
    const auto take = [&](const Dim& size) {
      const Expr digit = apply(ScalarOp::kRemainder, rest, Expr::size(size));
      rest = rest / Expr::size(size);
      return digit;
    };
    std::vector<Expr> position(runs.size() + 2, take(filters_));
    Shape shape = {groups_ * count_of(runs) * filters_, inputs};
    for (const Phases& run : runs) shape.emplace_back(run.taps);
    for (int i = static_cast<int>(runs.size()) - 1; i >= 0; --i) {
      const TransposedAxis& axis = axes_[i];
      const Expr lag = Expr::integer(axis.reach(runs[i])) - Expr::index(i + 2) * Expr::integer(axis.spacing);
      const Expr phase = Expr::integer(runs[i].first) + take(runs[i].count);
      position[i + 2] = (phase + lag * Expr::integer(axis.stride)) / Expr::integer(axis.dilation);
    }
    position[0] = rest * Expr::size(inputs) + Expr::index(1);
    return n_.map({w_}, n_.dtype(w_), shape, Expr::fetch(0, n_.dtype(w_), position));
  }

  Lowering& n_;
  ValueId x_, w_;
  int64_t groups_;
  Dim filters_;
  const std::vector<TransposedAxis>& axes_;
  Shape steps_;
};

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
  const int64_t groups = n.integer("group", 1);
  require(groups > 0, "group is {}, and must be positive", groups);
  require(n.shape(w)[0] == input[1], "the weights {} do not fit the input {}", to_string(n.shape(w)), to_string(input));

  const Dim filters = n.shape(w)[1];
  PhaseConvolutions convolutions(n, groups, axes);
  std::vector<Phases> runs;
  for (const TransposedAxis& axis : axes) runs.insert(runs.end(), axis.runs.begin(), axis.runs.end());
  n.set_output(runs.size() == axes.size() ? interleave(n, convolutions.convolve(runs), groups, filters, axes)
                                          : interleave(n, convolutions.join({}), 1, groups * filters, axes));
}

}  // namespace tenon::onnx
