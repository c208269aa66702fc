#include "passes/rotary_regions.h"

#include <algorithm>

namespace tenon {
namespace {

/// A view of the product, and a node that is no view and reads it; or null if it is an output.
struct ViewUse {
  ValueId id = 0;
  Strided view;
  const Node* reader = nullptr;
};

bool collect_uses(const Rewriter& r, ValueId id, const Strided& view, std::vector<ViewUse>& uses, int& visits_left) {
  if (--visits_left < 0) return false;
  if (r.is_output(id)) uses.push_back({id, view});
  for (const Node* reader : r.readers(id)) {
    if (!is_view(*reader)) {
      uses.push_back({id, view, reader});
      continue;
    }
    const std::optional<Strided> next = through_view(r, *reader, view);
    if (!next || !collect_uses(r, reader->output(), *next, uses, visits_left)) return false;
  }
  return true;
}

/// What a view covers of a product.
struct Footprint {
  std::vector<int> product_axes;
  std::vector<int64_t> columns;
  int64_t first_token = 0;
  Dim tokens = 1;
};

/// Nothing unless each of the view's axes goes along just one of the product's.
std::optional<Footprint> footprint_of(const Strided& view, const Strided& all) {
  const int last = static_cast<int>(all.shape.size()) - 1;
  const int64_t width = all.shape[last].constant();
  if (!view.offset.is_constant()) return std::nullopt;
  Footprint footprint = {.columns = {view.offset.constant() % width}, .first_token = view.offset.constant() / width};
  if (footprint.first_token > 0 && footprint.first_token >= all.shape[last - 1].min()) return std::nullopt;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    const Dim &size = view.shape[axis], &stride = view.strides[axis];
    int along = last;
    for (int row_axis = 0; row_axis < last && size != 1; ++row_axis)
      if (all.shape[row_axis] != 1 && all.strides[row_axis] == stride) along = row_axis;
    footprint.product_axes.push_back(along);
    if (along == last - 1) footprint.tokens = size;
    if (along < last - 1 && size != all.shape[along]) return std::nullopt;
    if (along < last || size == 1) continue;
    if (!size.is_constant() || !stride.is_constant() || size.constant() * std::ssize(footprint.columns) > width)
      return std::nullopt;
    std::vector<int64_t> columns;
    for (const int64_t column : footprint.columns)
      for (int64_t i = 0; i < size.constant(); ++i) columns.push_back(column + i * stride.constant());
    footprint.columns = std::move(columns);
  }
  const auto is_in_row = [&](int64_t column) { return column >= 0 && column < width; };
  if (!std::ranges::all_of(footprint.columns, is_in_row) ||
      (all.shape[last - 1] - footprint.tokens - footprint.first_token).min() < 0)
    return std::nullopt;
  return footprint;
}

bool touches(const std::optional<Footprint>& other, const RotaryRegion& region) {
  const auto is_inside = [&](int64_t column) {
    return column >= region.first_column && column < region.end_column &&
           (column - region.first_column) % region.period < region.length;
  };
  return !other || (other->first_token + other->tokens.max() > region.first_token &&
                    std::ranges::any_of(other->columns, is_inside));
}

/// The axis of size 2 along which `swapped` is `own` backwards.
std::optional<int> swapped_axis(const Strided& own, const Strided& swapped) {
  std::optional<int> found;
  for (int axis = 0; axis < std::ssize(own.shape); ++axis) {
    if (own.shape[axis] == 1 || own.strides[axis] == swapped.strides[axis]) continue;
    if (found || own.shape[axis] != 2 || own.strides[axis] + swapped.strides[axis] != 0) return std::nullopt;
    found = axis;
  }
  if (!found || !own.strides[*found].is_constant() || own.strides[*found].min() < 1) return std::nullopt;
  return own.offset + own.strides[*found] == swapped.offset ? found : std::nullopt;
}

/// Fills in the columns. The outermost of their axes counts heads, unless a table differs along it.
bool place_columns(const Rewriter& r, const Strided& all, RotaryRegion& region) {
  const Strided& view = region.view;
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(view.shape); ++axis)
    if (view.shape[axis] != 1 && region.product_axes[axis] == std::ssize(all.shape) - 1) axes.push_back(axis);
  if (std::ranges::count(axes, region.pair_axis) == 0) return false;
  std::ranges::sort(axes, {}, [&](int axis) { return view.strides[axis].constant(); });
  const int outermost = axes.back();
  bool counts_heads = outermost != region.pair_axis;
  for (int input = 0; input < std::ssize(region.map->inputs); ++input)
    if (input != region.own && input != region.swapped)
      counts_heads &= r[region.map->inputs[input]].shape[outermost] == 1;
  if (counts_heads) axes.pop_back();
  for (const int axis : axes) {
    if (view.strides[axis] != region.length) return false;
    region.length *= view.shape[axis].constant();
  }
  const int64_t width = all.shape.back().constant(), stretch = 2 * region.distance;
  region.period = counts_heads ? view.strides[outermost].constant() : region.length;
  region.first_column = view.offset.constant() % width;
  region.end_column = region.first_column + region.period * (counts_heads ? view.shape[outermost].constant() : 1);
  return region.first_column % region.period + region.length <= region.period && width % region.period == 0 &&
         region.period % stretch == 0 && region.first_column % stretch == 0;
}

bool has_early_tables(const Rewriter& r, const Node& product, const RotaryRegion& region) {
  for (int input = 0; input < std::ssize(region.map->inputs); ++input) {
    if (input == region.own || input == region.swapped) continue;
    const ValueId id = region.map->inputs[input];
    const Node* maker = r.producer(behind_views(r, id, std::vector(r.rank(id), Expr::integer(0))).source);
    if (maker != nullptr && maker >= &product) return false;
  }
  return true;
}

std::optional<RotaryRegion> region_of(const Rewriter& r, const Strided& all, const ViewUse& own,
                                      const ViewUse& swapped) {
  const Node* map = own.reader;
  if (map == nullptr || map != swapped.reader || !map->as<Map>() || own.view.shape != r[map->output()].shape ||
      swapped.view.shape != own.view.shape || r.dtype(map->output()) != r.dtype(own.id) ||
      mentions(map->as<Map>()->expr, Expr::Kind::kFetch) || mentions(map->as<Map>()->expr, Expr::Kind::kIndex))
    return std::nullopt;
  const std::optional<int> axis = swapped_axis(own.view, swapped.view);
  const std::optional<Footprint> footprint = axis ? footprint_of(own.view, all) : std::nullopt;
  if (!footprint) return std::nullopt;
  // It must have every row from its first token on.
  Shape covered = all.shape;
  covered.back() = std::ssize(footprint->columns);
  covered[covered.size() - 2] = covered[covered.size() - 2] - footprint->first_token;
  if (product(covered) != product(own.view.shape)) return std::nullopt;
  const auto place_of = [&](ValueId id) {
    return static_cast<int>(std::ranges::find(map->inputs, id) - map->inputs.begin());
  };
  RotaryRegion region = {.map = map,
                         .own = place_of(own.id),
                         .swapped = place_of(swapped.id),
                         .pair_axis = *axis,
                         .distance = own.view.strides[*axis].constant(),
                         .view = own.view,
                         .product_axes = footprint->product_axes,
                         .first_token = footprint->first_token};
  return place_columns(r, all, region) ? std::optional(region) : std::nullopt;
}

}  // namespace

std::vector<RotaryRegion> find_rotary_regions(const Rewriter& r, const Node& product) {
  const Strided all = Strided::whole(r.shape(product.output()));
  std::vector<ViewUse> uses;
  int visits_left = 64;
  if (!collect_uses(r, product.output(), all, uses, visits_left)) return {};
  std::vector<RotaryRegion> regions;
  for (const ViewUse& own : uses)
    for (const ViewUse& swapped : uses) {
      const std::optional<RotaryRegion> region = region_of(r, all, own, swapped);
      if (!region || !has_early_tables(r, product, *region) ||
          (!regions.empty() && regions.front().distance != region->distance))
        continue;
      const auto needs_old_values = [&](const ViewUse& use) {
        return &use != &own && &use != &swapped && touches(footprint_of(use.view, all), *region);
      };
      if (std::ranges::none_of(uses, needs_old_values)) regions.push_back(*region);
    }
  return regions;
}

}  // namespace tenon
