// Operators that read a shape, or move whole blocks of elements without looking at them.
#include <algorithm>
#include <cmath>

#include "onnx/agreement.h"
#include "onnx/data_sizes.h"
#include "onnx/forks.h"
#include "onnx/host_steps.h"
#include "onnx/operators/common.h"
#include "onnx/symbolic.h"

namespace tenon::onnx {
namespace {

ValueId sizes_as_tensor(Lowering& n, const Shape& sizes, const Integers& shape) {
  if (is_constant(sizes)) return n.constant(tensor_from_integers(DType::kI64, shape, typical(sizes)));
  return n.map({}, DType::kI64, to_shape(shape), expression_of(sizes, to_shape(shape), DType::kI64));
}

void lower_shape(Lowering& n) {
  const Shape shape = n.shape(n.input(0));
  const int64_t rank = std::ssize(shape);
  const auto clamped = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t start = clamped(n.integer("start", 0)), end = std::max(start, clamped(n.integer("end", rank)));
  n.set_output(sizes_as_tensor(n, sub_shape(shape, start, end), {end - start}));
}

void lower_size(Lowering& n) { n.set_output(sizes_as_tensor(n, {product(n.shape(n.input(0)))}, {})); }

/// A target that comes in part from data. The run works out what a 0 or a -1 there stands for.
Shape measured_target(Lowering& n, ValueId x, ValueId target, bool zero_copies) {
  const Shape from = n.shape(x);
  std::vector<std::optional<Dim>> known;
  std::vector<ValueId> sizes;
  for (int64_t axis = 0; axis < count_of_sizes(n, target); ++axis) {
    known.push_back(known_size(n, target, axis));
    const bool copies = zero_copies && axis < std::ssize(from);
    sizes.push_back(n.elementwise({element_alone(n, target, axis)}, [&](Exprs e) {
      const Expr size = cast(e[0], DType::kI64);
      return copies ? select(equal(size, size.like(0)), Expr::size(from[axis]), size) : size;
    }));
  }
  const auto is_open = [](const Expr& size) { return equal(size, size.like(-1)); };
  const ValueId left_over = n.elementwise(sizes, [&](Exprs e) {
    Expr rest = Expr::size(product(from));
    for (const Expr& size : e) rest = select(is_open(size), rest, rest / size);
    return rest;
  });
  // Each of several could be as large as the tensor, and memory is set aside for their product.
  constexpr double kLargestProduct = 1 << 24;
  const int64_t count = std::max<int64_t>(product(from).max(), 1);
  const int64_t measured = std::ranges::count(known, std::optional<Dim>());
  const bool is_bounded = measured == 1 || std::pow(count, measured) <= kLargestProduct;
  const std::optional<int64_t> most = is_bounded ? std::optional(count) : std::nullopt;
  Shape shape;
  for (size_t axis = 0; axis < known.size(); ++axis) {
    ValueId size = sizes[axis];
    if (!known[axis] && may_be_negative(n, size, 0))
      size = n.elementwise({size, left_over}, [&](Exprs e) { return select(is_open(e[0]), e[1], e[0]); });
    shape.push_back(known[axis] ? *known[axis] : size_at(n, size, 0, most));
  }
  return shape;
}

void lower_reshape(Lowering& n) {
  const ValueId x = n.input(0);
  const Shape from = n.shape(x);
  const bool zero_copies = !n.flag("allowzero");
  const std::optional<Shape> known = known_sizes(n, n.input(1));
  Shape shape = known ? *known : measured_target(n, x, n.input(1), zero_copies);
  if (!shape.empty() && shape[0] == 1) shape[0] = n.widened_batch(x).value_or(1);
  std::optional<size_t> inferred;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 && zero_copies) {
      require(axis < from.size(), "a size of 0 copies axis {}, which {} does not have", axis, to_string(from));
      shape[axis] = from[axis];
    } else if (shape[axis] == -1) {
      require(!inferred, "more than one size is -1");
      inferred = axis;
      shape[axis] = 1;
    }
  }
  if (inferred) {
    require(product(shape) != 0, "the size -1 has no one meaning beside a size of 0");
    const Dim others = product(shape), quotient = floor_div(product(from), others);
    shape[*inferred] = quotient * others == product(from) ? quotient : floor_div(product(from), max(others, 1));
  }
  for (Dim& size : shape) size = non_negative(n, size);
  const bool is_checked = product(from) != product(shape) && take_as_equal(n, product(from), product(shape));
  n.set_output(n.reshape(is_checked ? restated(n, flattened(n, x), {product(shape)}) : x, shape));
}

void lower_flatten(Lowering& n) {
  const ValueId x = n.input(0);
  const int64_t given = n.integer("axis", 1);
  const int axis = given == n.rank(x) ? n.rank(x) : to_axis(given, n.rank(x));
  n.set_output(n.reshape(x, {product(sub_shape(n.shape(x), 0, axis)), product(sub_shape(n.shape(x), axis))}));
}

void lower_squeeze(Lowering& n) {
  const ValueId x = n.input(0);
  Shape shape = n.shape(x);
  std::vector<int> axes = to_axes(n.integers_moved("axes", 13, 1).value_or(Integers()), n.rank(x));
  if (axes.empty()) {
    for (int axis = 0; axis < n.rank(x); ++axis)
      if (answer(n, is_one(shape[axis]))) axes.push_back(axis);
  }
  for (const int axis : axes) {
    Dim& size = shape[axis];
    if (is_one(size).is_constant() || (!may_check(n, size, 1) && !n.importer().is_last_resort())) continue;
    check_in_run(n, size - 1, tenon::format("the size {} to be 1", size.to_string()));
    size = 1;
  }
  n.set_output(drop_axes(n, restated(n, x, shape), axes));
}

void lower_unsqueeze(Lowering& n) {
  Shape shape = n.shape(n.input(0));
  const std::optional<Integers> given = n.integers_moved("axes", 13, 1);
  require(given && given->size() <= kMaxRank, "it needs a list of at most {} axes", kMaxRank);
  std::vector<int> axes = to_axes(*given, static_cast<int>(shape.size() + given->size()));
  std::sort(axes.begin(), axes.end());
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  n.set_output(n.reshape(n.input(0), shape));
}

void lower_transpose(Lowering& n) {
  const ValueId x = n.input(0);
  std::vector<int> perm = axis_range(0, n.rank(x));
  std::reverse(perm.begin(), perm.end());
  if (const std::optional<Integers> given = n.integers("perm")) perm = to_axes(*given, n.rank(x));
  n.set_output(n.transpose(x, perm));
}

void lower_concat(Lowering& n) {
  std::vector<ValueId> parts = n.inputs();
  // PyTorch lets an empty list be joined to a tensor of any rank, and its exporter passes that on.
  const auto is_empty_list = [&](ValueId part) { return n.shape(part) == Shape{0}; };
  if (!std::all_of(parts.begin(), parts.end(), is_empty_list)) std::erase_if(parts, is_empty_list);
  n.set_output(n.concat(parts, to_axis(n.required<int64_t>("axis"), n.rank(parts[0]))));
}

void lower_split(Lowering& n) {
  const ValueId x = n.input(0);
  const int axis = to_axis(n.integer("axis", 0), n.rank(x));
  const int64_t count = n.output_count();
  require(n.integer("num_outputs", count) == count, "num_outputs is not the node's {} outputs", count);
  Shape sizes;
  if (n.opset() < 13) {
    sizes = to_shape(n.integers("split").value_or(Integers()));
  } else if (n.has_input(1)) {
    sizes = sizes_in(n, n.input(1), n.shape(x)[axis].max());
  }
  if (sizes.empty()) {
    const Dim whole = n.shape(x)[axis], part = ceil_div(whole, count);
    const auto start = [&](int64_t i) { return i == count ? whole : min(part * i, whole); };
    for (int64_t i = 0; i < count; ++i) sizes.push_back(start(i + 1) - start(i));
  }
  require(std::ssize(sizes) == count, "it has {} outputs, but {} sizes", count, sizes.size());
  const std::vector<ValueId> parts = split(n, x, axis, sizes);
  for (int i = 0; i < count; ++i) n.set_output(i, parts[i]);
}

/// A slice's bound, counted from the end if negative, then clamped to [low, high].
Dim slice_bound(const Dim& bound, const Dim& size, const Dim& low, const Dim& high) {
  // These come first since "to the end" is written as a number that any arithmetic would overflow.
  if (bound.min() >= size.max()) return high;
  if (bound.max() < -size.max()) return min(low, high);
  const Dim is_negative = min(max(0 - bound, 0), 1);
  return min(max(bound + is_negative * size, low), high);
}

/// Bounds that come from data are measured, within a range past which they slice no differently.
Shape slice_bounds(Lowering& n, ValueId list) {
  int64_t longest = 0;
  for (const Dim& size : n.shape(n.input(0))) longest = std::max(longest, size.max());
  const int64_t count = product(n.shape(list)).constant();
  require(count <= n.rank(n.input(0)), "it has more starts or ends than axes");
  Shape bounds;
  for (int64_t i = 0; i < count; ++i) bounds.push_back(known_or_measured(n, list, i, -longest - 1, longest));
  return bounds;
}

void lower_slice(Lowering& n) {
  const ValueId x = n.input(0);
  const bool old = n.opset() < 10;
  const Shape starts = old ? to_shape(n.required<Integers>("starts")) : slice_bounds(n, n.input(1));
  const Shape ends = old ? to_shape(n.required<Integers>("ends")) : slice_bounds(n, n.input(2));
  const std::optional<Integers> given_axes = n.integers_moved("axes", 10, 3);
  const std::vector<int> axes = given_axes ? to_axes(*given_axes, n.rank(x)) : axis_range(0, starts.size());
  const Integers steps = !old && n.has_input(4) ? n.known_integers(n.input(4)) : Integers(starts.size(), 1);
  require(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size() &&
              std::ssize(axes) <= n.rank(x),
          "its starts, ends, axes and steps should have one length, of at most {}", n.rank(x));

  Shape shape = n.shape(x);
  Slice slice{Shape(shape.size(), 0), Integers(shape.size(), 1)};
  bool changes = false;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim size = shape[axes[i]];
    require(steps[i] != 0, "a step is 0");
    const int64_t longest = std::max<int64_t>(size.max(), 1), step = std::clamp(steps[i], -longest, longest);
    const Dim last = step > 0 ? size : size - 1;
    const Dim start = slice_bound(starts[i], size, 0, last), end = slice_bound(ends[i], size, step > 0 ? 0 : -1, last);
    const Dim count = ceil_div(max(step > 0 ? end - start : start - end, 0), std::abs(step));
    if (count == size && step == 1) continue;
    changes = true;
    shape[axes[i]] = count;
    slice.starts[axes[i]] = count == 0 ? 0 : start;
    slice.steps[axes[i]] = step;
  }
  n.set_output(changes ? n.add(slice, {x}, n.dtype(x), shape) : x);
}

void lower_expand(Lowering& n) {
  const ValueId x = n.input(0);
  const ValueId target = n.input(1);
  Shape sizes;
  if (known_sizes(n, target)) {
    sizes = sizes_in(n, target);
  } else {
    const int64_t count = count_of_sizes(n, target);
    for (int64_t i = 0; i < count; ++i) {
      const Dim own = i + n.rank(x) < count ? 1 : n.shape(x)[i + n.rank(x) - count];
      sizes.push_back(size_at(n, target, i, own.min() > 1 ? std::optional(own.max()) : std::nullopt));
    }
  }
  const Shape shape = broadcast_in_run(n, n.shape(x), sizes);
  n.set_output(n.broadcast_to(stretched(n, x, shape), shape));
}

int64_t block_size(Lowering& n) {
  const auto block = n.required<int64_t>("blocksize");
  require(block > 0, "blocksize is {}, and must be positive", block);
  return block;
}

void lower_depth_to_space(Lowering& n) {
  const Shape s = shape_of_rank(n, n.input(0), 4, 4);
  const Dim block = block_size(n), channels = floor_div(s[1], block * block);
  const bool blocks_first = n.choice("mode", {"DCR", "CRD"}) == "DCR";
  const Shape depth = blocks_first ? Shape{block, block, channels} : Shape{channels, block, block};
  const ValueId parts = n.reshape(n.input(0), joined({s[0]}, depth, {s[2], s[3]}));
  const ValueId moved =
      n.transpose(parts, blocks_first ? std::vector{0, 3, 4, 1, 5, 2} : std::vector{0, 1, 4, 2, 5, 3});
  n.set_output(n.reshape(moved, {s[0], channels, s[2] * block, s[3] * block}));
}

void lower_space_to_depth(Lowering& n) {
  const Shape s = shape_of_rank(n, n.input(0), 4, 4);
  const Dim block = block_size(n), height = floor_div(s[2], block), width = floor_div(s[3], block);
  const bool blocks_first = n.choice("mode", {"DCR", "CRD"}) == "DCR";
  const ValueId parts = n.reshape(n.input(0), {s[0], s[1], height, block, width, block});
  const ValueId moved =
      n.transpose(parts, blocks_first ? std::vector{0, 3, 5, 1, 2, 4} : std::vector{0, 1, 3, 5, 2, 4});
  n.set_output(n.reshape(moved, {s[0], s[1] * block * block, height, width}));
}

}  // namespace

Operators shape_operators() {
  static constexpr Operator kRows[] = {
      {"Concat", 4, lower_concat},
      {"DepthToSpace", 1, lower_depth_to_space},
      {"Expand", 8, lower_expand},
      {"Flatten", 1, lower_flatten},
      {"Reshape", 5, lower_reshape},
      {"Shape", 1, lower_shape},
      {"Size", 1, lower_size},
      {"Slice", 1, lower_slice},
      {"SpaceToDepth", 1, lower_space_to_depth},
      {"Split", 2, lower_split},
      {"Squeeze", 1, lower_squeeze,
       "Without axes, the ranks of the model's outputs must not depend on a dynamic size."},
      {"Transpose", 1, lower_transpose},
      {"Unsqueeze", 1, lower_unsqueeze},
  };
  return kRows;
}

}  // namespace tenon::onnx
