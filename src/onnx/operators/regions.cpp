// Operators that pool boxes of an image into a grid of bins.
#include <cmath>

#include "onnx/operators/interpolation.h"

namespace tenon::onnx {
namespace {

/// Correctly rounded at every precision, for a quotient whose floor or ceiling is taken.
Expr exact_quotient(const Expr& a, const Dim& b) {
  const Expr wide = cast(a, DType::kF64);
  return cast(wide / real_size(b, wide), a.type());
}

/// RoiAlign's evenly spaced samples along one axis of the region at the map's first index.
struct Samples {
  Expr start;
  Expr bin_size;
  Expr count;  ///< In each bin, as a float. A region with no extent may have none.
  Dim size;    ///< The image's.

  Expr step() const { return bin_size / max(count, count.like(1)); }
  Expr at(const Expr& bin, const Expr& sample) const {
    return start + cast(bin, start.type()) * bin_size + (sample + sample.like(0.5)) * step();
  }
  /// The last of the bin's samples that is not past `position`, or else its first.
  Expr last_before(const Expr& bin, const Expr& position) const {
    const Expr zero = start.like(0), one = start.like(1);
    return select(one < count, max(min(floor((position - at(bin, zero)) / step()), count - one), zero), zero);
  }
  Taps taps(const Expr& bin, const Expr& sample) const {
    const Expr position = at(bin, sample), one = start.like(1), end = real_size(size, one);
    Taps taps = linear_taps(min(max(position, one.like(0)), end - one));
    for (Tap& tap : taps) tap.exists = (-one <= position) & (position <= end) & (sample < count);
    return taps;
  }
};

class RoiAlign {
 public:
  explicit RoiAlign(Lowering& n)
      : n_(n),
        x_(n.input(0)),
        regions_(n.input(1)),
        images_(n.input(2)),
        from_(shape_of_rank(n, x_, 4, 4)),
        count_(shape_of_rank(n, images_, 1, 1)[0]),
        ratio_(n.integer("sampling_ratio", 0)),
        bins_({n.integer("output_height", 1), n.integer("output_width", 1)}) {
    require(n.shape(regions_) == Shape{count_, 4}, "its regions have the shape {}", to_string(n.shape(regions_)));
    require(ratio_ >= 0 && bins_[0].min() > 0 && bins_[1].min() > 0,
            "its output's sizes must be positive, and sampling_ratio not negative");
    require_same_type(n, {x_, regions_});
  }

  ValueId lower() {
    const bool average = n_.choice("mode", {"avg", "max"}) == "avg";
    if (ratio_ > 0) return with_fixed_samples(average);
    return average ? adaptive_average() : adaptive_maximum();
  }

 private:
  /// Every map reads a source, the regions and their images, in that order.
  ValueId map(ValueId source, Shape shape, const Expr& expr) {
    return n_.map({source, regions_, images_}, n_.dtype(x_), std::move(shape), expr);
  }

  Expr image() { return checked_index(Expr::fetch(2, n_.dtype(images_), {Expr::index(0)}), from_[0]); }

  Samples samples(int axis) {
    const bool centred = n_.opset() >= 16 && n_.choice("coordinate_transformation_mode",
                                                       {"half_pixel", "output_half_pixel"}) == "half_pixel";
    const auto edge = [&](int column) {
      const Expr given = Expr::fetch(1, n_.dtype(regions_), {Expr::index(0), Expr::integer(column)});
      return given * given.like(n_.real("spatial_scale", 1)) - given.like(centred ? 0.5 : 0);
    };
    const Expr start = edge(3 - axis), given = edge(5 - axis) - start;
    const Expr span = centred ? given : max(given, start.like(1));
    const Dim& bins = bins_[axis - 2];
    if (ratio_ > 0) return {start, span / real_size(bins, span), real_size(ratio_, span), from_[axis]};
    const Expr bin_size = exact_quotient(span, bins);
    return {start, bin_size, apply(ScalarOp::kCeil, bin_size), from_[axis]};
  }

  /// Samples into [regions, C, bins..., ratio, ratio], then reduces the last two axes.
  ValueId with_fixed_samples(bool average) {
    const DType dtype = n_.dtype(x_);
    std::vector<Taps> taps = {{{image()}}, {{Expr::index(1)}}};
    for (const int axis : {2, 3})
      taps.push_back(samples(axis).taps(Expr::index(axis), cast(Expr::index(axis + 2), computed_type(dtype))));
    // ONNX takes the maximum over the four weighted corners, not over their sum.
    const auto corner = [&](int row, int column) {
      return interpolate(dtype, {taps[0], taps[1], {taps[2][row]}, {taps[3][column]}});
    };
    const Expr sample =
        average ? interpolate(dtype, taps) : max(max(corner(0, 0), corner(0, 1)), max(corner(1, 0), corner(1, 1)));
    const ValueId all = map(x_, joined({count_, from_[1]}, bins_, {ratio_, ratio_}), sample);
    return drop_axes(n_, n_.reduce(all, average ? Reduction::kMean : Reduction::kMax, {4, 5}), {4, 5});
  }

  /// The share of a row or column in the average of a bin.
  Expr share(int axis, const Expr& bin, const Expr& pixel) {
    // Samples are over half a pixel apart, so at most four reach a pixel. The other two allow for rounding.
    constexpr int kCandidates = 6;
    const Samples along = samples(axis);
    const Expr zero = along.start.like(0), one = zero.like(1);
    const Expr first = along.last_before(bin, cast(pixel, zero.type()) - one);
    Expr sum = zero;
    for (int i = 0; i < kCandidates; ++i)
      for (const Tap& tap : along.taps(bin, first + first.like(i)))
        sum = sum + select(*tap.exists & equal(tap.index, pixel), *tap.weight, zero);
    return sum / max(along.count, one);
  }

  /// The first or last pixel that has a share in each bin, as [regions, bins]. The first is past the last if none has.
  ValueId edge_of(ValueId shares, Reduction end) {
    const Expr share = Expr::input(0, n_.dtype(shares));
    const Expr none = end == Reduction::kMin ? Expr::size(n_.shape(shares)[2]) : Expr::integer(-1);
    const Expr pixel = cast(select(share.like(0) < share, Expr::index(2), none), DType::kI32);
    return drop_axes(n_, n_.reduce(n_.map({shares}, DType::kI32, n_.shape(shares), pixel), end, {2}), {2});
  }

  /// `means` left out what is not finite. A bin's pixels make a rectangle, so running totals show whether it held any.
  ValueId restore_non_finite(ValueId means, ValueId rows, ValueId columns) {
    const DType dtype = n_.dtype(x_);
    const Expr pixel = Expr::input(0, dtype), infinity = pixel.like(HUGE_VAL), zero = Expr::integer(0);
    // The low half counts infinities and the high half negative ones. A NaN is both, as it is their sum.
    const Expr high = Expr::integer(int64_t{1} << 32);
    const Expr kind = cast(!(pixel < infinity), DType::kI64) + select(-infinity < pixel, zero, high);
    const ValueId totals = n_.scan(n_.scan(n_.map({x_}, DType::kI64, from_, kind), {.axis = 3}), {.axis = 2});
    const auto edge = [](int input, int axis) {
      return cast(Expr::fetch(input, DType::kI32, {Expr::index(0), Expr::index(axis)}), DType::kI64);
    };
    const auto up_to = [&](const Expr& row, const Expr& column) {
      return select((row < zero) | (column < zero), zero,
                    Expr::fetch(1, DType::kI64, {image(), Expr::index(1), row, column}));
    };
    const Expr above = edge(3, 2) - zero.like(1), bottom = edge(4, 2), before = edge(5, 3) - zero.like(1),
               right = edge(6, 3);
    const Expr held =
        select((above < bottom) & (before < right),
               up_to(bottom, right) - up_to(above, right) - up_to(bottom, before) + up_to(above, before), zero);
    const Expr mean = pixel + select(zero < apply(ScalarOp::kRemainder, held, high), infinity, pixel.like(0));
    return n_.map({means, totals, images_, edge_of(rows, Reduction::kMin), edge_of(rows, Reduction::kMax),
                   edge_of(columns, Reduction::kMin), edge_of(columns, Reduction::kMax)},
                  dtype, n_.shape(means), select(high <= held, mean - infinity, mean));
  }

  /// The count of samples depends on the box, but their average is rows . image . columns, with shares as weights.
  ValueId adaptive_average() {
    const auto shares = [&](int axis) {
      return map(x_, {count_, bins_[axis - 2], from_[axis]}, share(axis, Expr::index(1), Expr::index(2)));
    };
    const ValueId rows = shares(2), columns = shares(3);
    const Expr row_share = Expr::input(0, n_.dtype(x_));
    const ValueId own_rows = map(insert_axis(n_, rows, 2), {count_, bins_[0], from_[0], from_[2]},
                                 select(equal(image(), Expr::index(2)), row_share, row_share.like(0)));
    // Most shares are zero, and must not meet an infinity.
    const ValueId finite =
        n_.elementwise({x_}, [](Exprs e) { return select(abs(e[0]) < e[0].like(HUGE_VAL), e[0], e[0].like(0)); });
    const Dim all_rows = from_[0] * from_[2];
    const ValueId strips = n_.matmul(n_.reshape(own_rows, {count_ * bins_[0], all_rows}),
                                     n_.reshape(n_.transpose(finite, {0, 2, 1, 3}), {all_rows, from_[1] * from_[3]}));
    const ValueId pooled =
        n_.matmul(n_.reshape(strips, {count_, bins_[0] * from_[1], from_[3]}), swap_last_axes(n_, columns));
    const ValueId means = n_.transpose(n_.reshape(pooled, {count_, bins_[0], from_[1], bins_[1]}), {0, 2, 1, 3});
    return restore_non_finite(means, rows, columns);
  }

  /// No weight is negative, so the maximum can be taken along one axis after the other.
  ValueId adaptive_maximum() {
    ValueId y = x_;
    Shape shape = {count_, from_[1], from_[2], from_[3]};
    for (const int axis : {2, 3}) {
      const Samples along = samples(axis);
      const Expr bin = Expr::index(axis), zero = along.start.like(0), one = zero.like(1);
      // Enough for every sample inside the image and one on each side of it, which reads 0. Spare ones repeat the last.
      const Dim most = from_[axis] * 2 + 8;
      const Expr sample = along.last_before(bin, zero.like(-2)) + cast(Expr::index(4), zero.type());
      std::vector<Taps> taps = own_position(0, 4);
      if (axis == 2) taps[0] = {{image()}};
      std::vector<Expr> sides;
      for (const Tap& tap : along.taps(bin, min(sample, max(along.count - one, zero)))) {
        taps[axis] = {tap};
        sides.push_back(interpolate(n_.dtype(x_), taps));
      }
      shape[axis] = bins_[axis - 2];
      y = n_.reshape(n_.reduce(map(y, joined(shape, {most}), max(sides[0], sides[1])), Reduction::kMax, {4}), shape);
    }
    return y;
  }

  Lowering& n_;
  ValueId x_, regions_, images_;
  Shape from_;
  Dim count_;
  int64_t ratio_;
  Shape bins_;
};

void lower_roi_align(Lowering& n) { n.set_output(RoiAlign(n).lower()); }

/// A new first axis, whose entry k holds the maximum of the 2^k elements that start at each place along `axis`.
ValueId maxima_of_runs(Lowering& n, ValueId x, int axis) {
  const Shape shape = n.shape(x);
  const DType dtype = n.dtype(x);
  std::vector<ValueId> levels = {x};
  for (int64_t run = 1; run <= shape[axis].max() / 2; run *= 2) {
    std::vector<Expr> next = indices(0, n.rank(x));
    next[axis] = next[axis] + Expr::integer(run);
    levels.push_back(n.map({levels.back()}, dtype, shape, max(Expr::input(0, dtype), Expr::fetch(0, dtype, next))));
  }
  return stack(n, levels, 0, dtype, shape);
}

/// A stretch of pixels, as two runs of 2^level that may overlap.
struct Cover {
  Expr level;
  Expr first;
  Expr second;
  Expr exists;
};

Cover cover_of_bin(Lowering& n, int axis, const Dim& bins) {
  const Dim size = n.shape(n.input(0))[axis];
  const auto edge = [&](int column) {
    const Expr given = Expr::fetch(1, n.dtype(n.input(1)), {Expr::index(0), Expr::integer(column)});
    const Expr scaled = given * given.like(n.real("spatial_scale", 1));
    const Expr whole = floor(abs(scaled)), rounded = whole + cast(whole.like(0.5) <= abs(scaled) - whole, whole.type());
    return select(scaled < scaled.like(0), -rounded, rounded);
  };
  const Expr start = edge(4 - axis), one = start.like(1), bin = cast(Expr::index(axis), one.type());
  const Expr bin_size = exact_quotient(max(edge(6 - axis) - start + one, one), bins);
  const auto inside = [&](const Expr& offset) {
    return min(max(cast(start + offset, DType::kI64), Expr::integer(0)), Expr::size(size));
  };
  const Expr first = inside(floor(bin * bin_size)), end = inside(apply(ScalarOp::kCeil, (bin + one) * bin_size));
  Expr level = Expr::integer(0);
  for (int64_t run = 1; run <= size.max() / 2; run *= 2)
    level = level + cast(Expr::integer(2 * run) <= end - first, DType::kI64);
  return {level, first, end - apply(ScalarOp::kShiftLeft, Expr::integer(1), level), first < end};
}

/// Any bin is four overlapping rectangles whose sides are powers of two, so it costs four reads of a table of those.
void lower_max_roi_pool(Lowering& n) {
  const ValueId x = n.input(0), regions = n.input(1);
  const Shape from = shape_of_rank(n, x, 4, 4), list = shape_of_rank(n, regions, 2, 2);
  const auto bins = n.required<Integers>("pooled_shape");
  require(list[1] == 5, "its regions have the shape {}, but need 5 columns", to_string(list));
  require(bins.size() == 2 && bins[0] > 0 && bins[1] > 0, "pooled_shape must be two positive sizes");
  const ValueId table = maxima_of_runs(n, maxima_of_runs(n, x, 3), 3);
  const Cover rows = cover_of_bin(n, 2, bins[0]), columns = cover_of_bin(n, 3, bins[1]);
  const Expr image = checked_index(Expr::fetch(1, n.dtype(regions), {Expr::index(0), Expr::integer(0)}), from[0]);
  const auto strip = [&](const Expr& row) {
    const auto read = [&](const Expr& column) {
      return Expr::fetch(0, n.dtype(x), {rows.level, columns.level, image, Expr::index(1), row, column});
    };
    return max(read(columns.first), read(columns.second));
  };
  const Expr largest = max(strip(rows.first), strip(rows.second));
  n.set_output(n.map({table, regions}, n.dtype(x), {list[0], from[1], bins[0], bins[1]},
                     select(rows.exists & columns.exists, largest, largest.like(0))));
}

}  // namespace

Operators region_operators() {
  static constexpr Operator kRows[] = {
      {"MaxRoiPool", 1, lower_max_roi_pool, "Takes memory for log2(height) x log2(width) copies of the input."},
      {"RoiAlign", 10, lower_roi_align, "With `sampling_ratio` 0, each box costs as much as the whole input."},
  };
  return kRows;
}

}  // namespace tenon::onnx
