// Convolution and pooling.
#include "onnx/operators/windows.h"

#include <algorithm>

namespace tenon::onnx {

Integers window_attribute(Lowering& n, std::string_view name, size_t count, int64_t least) {
  constexpr int64_t kLargest = int64_t{1} << 30;
  Integers values = n.integers(name).value_or(Integers());
  if (values.empty()) values.assign(count, least);
  require(values.size() == count, "'{}' has {} entries, but needs {}", name, values.size(), count);
  for (const int64_t value : values)
    require(value >= least && value <= kLargest, "'{}' holds {}, which is not in {}..{}", name, value, least, kLargest);
  return values;
}

Dim extent_of(const WindowAxis& axis) { return Dim(axis.size - 1) * axis.dilation + 1; }

Window read_window(Lowering& n, const Shape& input, const Integers& sizes) {
  const size_t count = sizes.size();
  require(input.size() == count + 2, "a window of {} axes does not fit the input {}", count, to_string(input));
  const Integers strides = window_attribute(n, "strides", count, 1), pads = window_attribute(n, "pads", 2 * count, 0);
  const Integers dilations = window_attribute(n, "dilations", count, 1);
  const std::string padding = n.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  Window window;
  for (size_t i = 0; i < count; ++i) {
    require(sizes[i] > 0, "a window has the size {}", sizes[i]);
    WindowAxis axis{sizes[i], strides[i], dilations[i]};
    if (padding == "NOTSET") {
      axis.pad_before = pads[i];
      axis.pad_after = pads[count + i];
    } else if (padding != "VALID") {
      const Dim& size = input[i + 2];
      const Dim total = max((ceil_div(size, axis.stride) - 1) * axis.stride + extent_of(axis) - size, 0);
      axis.pad_before = padding == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2);
      axis.pad_after = total - axis.pad_before;
    }
    window.push_back(axis);
  }
  return window;
}

std::vector<Expr> tap_position(const Window& window, std::vector<Expr> output, Expr tap) {
  for (size_t axis = window.size(); axis-- > 0;) {
    const WindowAxis& along = window[axis];
    const Expr size = Expr::integer(along.size), step = apply(ScalarOp::kRemainder, tap, size);
    output[axis] = output[axis] * Expr::integer(along.stride) - Expr::size(along.pad_before) +
                   step * Expr::integer(along.dilation);
    tap = tap / size;
  }
  return output;
}

Shape window_counts(const Shape& input, const Window& window, bool round_up) {
  Shape counts;
  for (size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    const Dim before_end = input[i + 2] + axis.pad_before, room = before_end + axis.pad_after - extent_of(axis);
    Dim count = floor_div(room, axis.stride) + 1;
    // A window that would start in the padding after the input is dropped.
    if (round_up) count = min(ceil_div(room, axis.stride) + 1, ceil_div(before_end, axis.stride));
    if (count.min() < 1 && input[i + 2] != 0)
      fail(ErrorCode::kInvalidArgument, "a window of {} does not fit in axis {} of {}. Use a larger input",
           extent_of(axis).to_string(), i + 2, to_string(input));
    counts.push_back(max(count, 0));
  }
  return counts;
}

Integers filter_sizes(Lowering& n, ValueId w) {
  Integers sizes;
  for (const Dim& size : sub_shape(shape_of_rank(n, w, 3), 2)) sizes.push_back(size.constant());
  const Integers declared = n.integers("kernel_shape").value_or(sizes);
  require(declared == sizes, "kernel_shape is [{}], but the weights are {}", join(declared, ", "),
          to_string(n.shape(w)));
  return sizes;
}

Conv read_conv(Lowering& n, ValueId x, ValueId w) {
  const Integers sizes = filter_sizes(n, w);
  return {read_window(n, n.shape(x), sizes), n.integer("group", 1)};
}

namespace {

void lower_conv(Lowering& n) {
  const ValueId x = n.input(0), w = n.input(1);
  require_same_type(n, {x, w});
  n.set_output(n.conv(x, w, n.optional_input(2), read_conv(n, x, w)));
}

Window read_pool_window(Lowering& n, ValueId x) {
  const size_t count = n.required<Integers>("kernel_shape").size();
  return read_window(n, shape_of_rank(n, x, 3), window_attribute(n, "kernel_shape", count, 1));
}

ValueId pool(Lowering& n, ValueId x, const Pool& op) {
  // With auto_pad, ONNX's formulas for the two roundings come to the same count.
  const bool round_up = n.flag("ceil_mode") && n.attribute<std::string>("auto_pad").value_or("NOTSET") == "NOTSET";
  const Shape shape = joined(sub_shape(n.shape(x), 0, 2), window_counts(n.shape(x), op.window, round_up));
  return n.add(op, {x}, n.dtype(x), shape);
}

/// For each window, the flat position in `x` of the first tap that holds its maximum `y`.
ValueId positions_of_maxima(Lowering& n, ValueId x, ValueId y, const Window& window, bool column_major) {
  const Shape shape = n.shape(x);
  const int rank = n.rank(x);
  Dim taps = 1;
  for (const WindowAxis& axis : window) taps = taps * axis.size;
  const auto source_of = [&](const Expr& tap) {
    std::vector<Expr> position = indices(0, 2);
    for (const Expr& at : tap_position(window, indices(2, rank), tap)) position.push_back(at);
    return position;
  };

  std::vector<Expr> position = source_of(Expr::index(rank));
  const Expr element = Expr::fetch(0, n.dtype(x), position);
  Expr found = equal(element, Expr::fetch(1, n.dtype(y), indices(0, rank))) | !equal(element, element);
  for (int axis = 2; axis < rank; ++axis) found = found & is_inside(position[axis], shape[axis]);
  const ValueId candidates =
      n.map({x, y}, DType::kI64, joined(n.shape(y), {taps}), select(found, Expr::index(rank), Expr::size(taps)));
  const ValueId first = drop_axes(n, n.reduce(candidates, Reduction::kMin, {rank}), {rank});

  position = source_of(Expr::input(0, DType::kI64));
  std::vector<int> order = axis_range(0, rank);
  if (column_major) std::reverse(order.begin() + 2, order.end());
  Expr flat = Expr::integer(0);
  for (const int axis : order) flat = flat * Expr::size(shape[axis]) + position[axis];
  return n.map({first}, DType::kI64, n.shape(y), flat);
}

void lower_max_pool(Lowering& n) {
  const ValueId x = n.input(0);
  const Window window = read_pool_window(n, x);
  const ValueId y = pool(n, x, {Reduction::kMax, window});
  const bool column_major = n.flag("storage_order");
  n.set_output(y);
  if (n.wants_output(1)) n.set_output(1, positions_of_maxima(n, x, y, window, column_major));
}

void lower_average_pool(Lowering& n) {
  const ValueId x = n.input(0);
  n.set_output(pool(n, x, {Reduction::kMean, read_pool_window(n, x), n.flag("count_include_pad")}));
}

void lp_norm(Lowering& n, const std::function<ValueId(ValueId)>& sum) {
  const ValueId x = n.input(0);
  const auto p = static_cast<double>(n.integer("p", 2));
  const auto raised = [&](ValueId value, double power) {
    return n.elementwise({value}, [&](Exprs e) { return apply(ScalarOp::kPower, abs(e[0]), e[0].like(power)); });
  };
  n.set_output(n.cast(raised(sum(raised(widen(n, x), p)), 1 / p), n.dtype(x)));
}

void lower_lp_pool(Lowering& n) {
  lp_norm(n, [&](ValueId x) { return pool(n, x, {Reduction::kSum, read_pool_window(n, x)}); });
}

void lower_global_lp_pool(Lowering& n) {
  lp_norm(n, [&](ValueId x) { return n.reduce(x, Reduction::kSum, axis_range(2, shape_of_rank(n, x, 3).size())); });
}

}  // namespace

Operators window_operators() {
  static constexpr Operator kRows[] = {
      {"AveragePool", 7, lower_average_pool},
      {"Conv", 1, lower_conv},
      {"ConvTranspose", 1, lower_conv_transpose},
      {"GlobalLpPool", 2, lower_global_lp_pool},
      {"LpPool", 2, lower_lp_pool},
      {"MaxPool", 1, lower_max_pool},
  };
  return kRows;
}

}  // namespace tenon::onnx
