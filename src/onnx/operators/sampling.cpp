// Operators that read an image at positions which another tensor gives.
#include "onnx/operators/interpolation.h"
#include "onnx/operators/windows.h"

namespace tenon::onnx {
namespace {

/// `x` folded back into [low, high], as between two mirrors.
Expr reflect(const Expr& x, const Expr& low, const Expr& high) {
  const Expr span = high - low;
  return select(low < high, high - abs(apply(ScalarOp::kModulo, x - low, span + span) - span), low);
}

Taps grid_taps(const Expr& normalized, const Dim& length, const std::string& mode, const std::string& padding,
               bool align_corners) {
  const Expr one = normalized.like(1), half = one.like(0.5), size = real_size(length, one);
  const Expr low = align_corners ? one.like(0) : -half, high = size - one - low;
  Expr at = align_corners ? (normalized + one) * half * (size - one) : ((normalized + one) * size - one) * half;
  // A cubic filter's taps are brought inside one by one, but not its centre.
  const bool cubic = mode.ends_with("cubic");
  if (padding == "reflection" && !cubic) at = reflect(at, low, high);
  if (padding != "zeros" && !cubic) at = min(max(at, one.like(0)), size - one);
  Taps taps = mode == "nearest" ? Taps{{cast(apply(ScalarOp::kRound, at), DType::kI64)}}
              : cubic           ? cubic_taps(at, -0.75)
                                : linear_taps(at);
  for (Tap& tap : taps) {
    if (padding == "zeros") tap.exists = is_inside(tap.index, length);
    if (padding == "reflection" && cubic) tap.index = cast(reflect(cast(tap.index, at.type()), low, high), DType::kI64);
  }
  return taps;
}

void lower_grid_sample(Lowering& n) {
  const ValueId x = n.input(0), grid = n.input(1);
  const int rank = n.rank(x);
  const Shape from = shape_of_rank(n, x, 3, 5), points = shape_of_rank(n, grid, rank, rank);
  require(points[0] == from[0] && points.back() == rank - 2, "the grid {} does not fit the input {}", to_string(points),
          to_string(from));
  const std::string mode = n.opset() < 20 ? n.choice("mode", {"bilinear", "nearest", "bicubic"})
                                          : n.choice("mode", {"linear", "nearest", "cubic"});
  const std::string padding = n.choice("padding_mode", {"zeros", "border", "reflection"});
  std::vector<Taps> taps = own_position(0, 2);
  for (int axis = 2; axis < rank; ++axis) {
    std::vector<Expr> point = indices(1, rank);
    point[0] = Expr::index(0);
    point.push_back(Expr::integer(rank - 1 - axis));  // The grid lists the innermost axis first.
    const Expr coordinate = cast(Expr::fetch(1, n.dtype(grid), point), weight_type(n.dtype(x)));
    taps.push_back(grid_taps(coordinate, from[axis], mode, padding, n.flag("align_corners")));
  }
  const Shape shape = joined(sub_shape(from, 0, 2), sub_shape(points, 1, rank - 1));
  n.set_output(n.map({x, grid}, n.dtype(x), shape, cast(interpolate(n.dtype(x), taps), computed_type(n.dtype(x)))));
}

void lower_affine_grid(Lowering& n) {
  const ValueId theta = n.input(0);
  const Shape size = n.known_dims(n.input(1));
  const int count = static_cast<int>(size.size()) - 2;
  require((count == 2 || count == 3) && n.shape(theta) == Shape{size[0], count, count + 1},
          "theta {} does not fit the size {}", to_string(n.shape(theta)), to_string(size));
  const auto entry = [&](int column) {
    return Expr::fetch(0, n.dtype(theta), {Expr::index(0), Expr::index(count + 1), Expr::integer(column)});
  };
  Expr sum = entry(count);
  for (int column = 0; column < count; ++column) {
    const int axis = count - column;
    const Expr one = sum.like(1), length = real_size(size[axis + 1], one);
    const Expr twice = cast(Expr::index(axis), one.type()) * one.like(2);
    const Expr from_edge = n.flag("align_corners") ? twice / max(length - one, one) : (twice + one) / length;
    sum = sum + entry(column) * (from_edge - one);
  }
  n.set_output(n.map({theta}, n.dtype(theta), joined({size[0]}, sub_shape(size, 2), {count}), sum));
}

/// Samples into [N, C, taps, outputs...], which a matrix product with the weights then sums.
void lower_deform_conv(Lowering& n) {
  const ValueId x = n.input(0), w = n.input(1), offsets = n.input(2);
  const Conv conv = read_conv(n, x, w);
  const Shape from = n.shape(x), filters = n.shape(w), outputs = window_counts(from, conv.window);
  const int count = n.rank(x) - 2;
  const int64_t offset_groups = n.integer("offset_group", 1);
  const Dim window = product(sub_shape(filters, 2));
  require(count <= 3 && conv.groups > 0 && offset_groups > 0 && from[1].is_multiple_of(offset_groups),
          "it needs at most 3 spatial axes, and groups that divide its channels");
  std::vector<ValueId> inputs = {x, offsets};
  if (n.has_input(4)) inputs.push_back(n.input(4));
  for (size_t i = 1; i < inputs.size(); ++i) {
    const Shape expected = joined({from[0], window * offset_groups * (i == 1 ? count : 1)}, outputs);
    require(n.shape(inputs[i]) == expected, "its {} should have the shape {}, not {}", i == 1 ? "offsets" : "mask",
            to_string(expected), to_string(n.shape(inputs[i])));
  }

  const Expr slot =
      Expr::index(1) / Expr::size(floor_div(from[1], offset_groups)) * Expr::size(window) + Expr::index(2);
  const auto read = [&](int input, const Expr& channel) {
    std::vector<Expr> position = indices(1, count + 3);
    position[0] = Expr::index(0);
    position[1] = channel;
    return Expr::fetch(input, n.dtype(inputs[input]), position);
  };
  std::vector<Taps> taps = own_position(0, 2);
  const std::vector<Expr> regular = tap_position(conv.window, indices(3, count + 3), Expr::index(2));
  for (int axis = 0; axis < count; ++axis) {
    const Expr offset = read(1, slot * Expr::integer(count) + Expr::integer(axis));
    taps.push_back(linear_taps(cast(regular[axis], offset.type()) + offset));
    for (Tap& tap : taps.back()) tap.exists = is_inside(tap.index, from[axis + 2]);
  }
  Expr sample = interpolate(n.dtype(x), taps);
  if (n.has_input(4)) sample = sample * read(2, slot);
  const ValueId columns = n.map(inputs, n.dtype(x), joined({from[0], from[1], window}, outputs), sample);

  const Dim depth = filters[1] * window;
  const ValueId rows = n.reshape(w, {conv.groups, floor_div(filters[0], conv.groups), depth});
  ValueId y = n.matmul(rows, n.reshape(columns, {from[0], conv.groups, depth, product(outputs)}));
  y = n.reshape(y, joined({from[0], filters[0]}, outputs));
  if (n.has_input(3)) y = combine(n, ScalarOp::kAdd, y, along_axis(n, n.input(3), 1, count + 2));
  n.set_output(y);
}

/// Gathers into [N, C, image..., taps] what each tap adds to each element, then sums the taps.
void lower_col2im(Lowering& n) {
  const ValueId x = n.input(0);
  const Shape from = shape_of_rank(n, x, 3, 3), image = n.known_dims(n.input(1));
  const Integers sizes = n.known_integers(n.input(2));
  const Dim taps = product(to_shape(sizes));
  const Shape shape = joined({from[0], floor_div(from[1], taps)}, image);
  const Window window = read_window(n, shape, sizes);
  const Shape counts = window_counts(shape, window);
  require(shape[1] * taps == from[1] && product(counts) == from[2], "the input {} does not fit the image {}",
          to_string(from), to_string(image));
  const int rank = static_cast<int>(shape.size());
  const std::vector<Expr> first =
      tap_position(window, std::vector<Expr>(window.size(), Expr::integer(0)), Expr::index(rank));
  Expr column = Expr::integer(0), exists = Expr::constant(DType::kBool, 1);
  for (int axis = 0; axis < rank - 2; ++axis) {
    const Expr distance = Expr::index(axis + 2) - first[axis], stride = Expr::integer(window[axis].stride);
    exists = exists & is_inside(distance / stride, counts[axis]) & equal(distance / stride * stride, distance);
    column = column * Expr::size(counts[axis]) + distance / stride;
  }
  const Expr row = Expr::index(1) * Expr::size(taps) + Expr::index(rank);
  const Expr element = Expr::fetch(0, n.dtype(x), {Expr::index(0), row, column});
  const ValueId terms = n.map({x}, n.dtype(x), joined(shape, {taps}), select(exists, element, element.like(0)));
  n.set_output(n.reshape(n.reduce(terms, Reduction::kSum, {rank}), shape));
}

}  // namespace

Operators sampling_operators() {
  static constexpr Operator kRows[] = {
      {"AffineGrid", 20, lower_affine_grid},
      {"Col2Im", 18, lower_col2im},
      {"DeformConv", 19, lower_deform_conv, "Up to 3 spatial axes."},
      {"GridSample", 16, lower_grid_sample, "Up to 3 spatial axes."},
  };
  return kRows;
}

}  // namespace tenon::onnx
