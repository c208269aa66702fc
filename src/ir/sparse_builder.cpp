#include "ir/sparse_builder.h"

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "ir/sites.h"

namespace tenon {
namespace {

/// Rows are sorted by their neighbours within chunks this long. One block can do that, and a tile's rows stay near one
/// another, so that they share their inputs in the cache.
constexpr int64_t kSortedChunk = 2048;

Expr int32(int64_t value) { return Expr::integer(value, DType::kI32); }
Expr equal(const Expr& a, int64_t b) { return apply(ScalarOp::kEqual, a, Expr::integer(b, a.type())); }
Expr shifted(const Expr& word, const Expr& bits) { return apply(ScalarOp::kShiftRight, word, bits); }
/// Of the list that is the map's input `input`.
Expr element(int input, DType dtype, const Expr& at) { return Expr::fetch(input, dtype, {cast(at, DType::kI64)}); }
/// A fetch is clamped into its tensor.
Expr last_of(int input) { return element(input, DType::kI32, Expr::integer(INT32_MAX)); }

Expr count_bits(Expr word) {
  const auto number = [](int64_t value) { return Expr::integer(value, DType::kU64); };
  word = word - (shifted(word, number(1)) & number(0x5555555555555555));
  word = (word & number(0x3333333333333333)) + (shifted(word, number(2)) & number(0x3333333333333333));
  word = (word + shifted(word, number(4))) & number(0x0F0F0F0F0F0F0F0F);
  return cast(shifted(word * number(0x0101010101010101), number(56)), DType::kI32);
}

/// As `row_in_word` of site_math.h, where the map's first inputs are the bitmap and the ranks.
Expr row_of(const Expr& cell, int64_t rows) {
  const Expr index = shifted(cell, int32(6));
  const Expr from_cell = shifted(element(0, DType::kU64, index), cast(cell & int32(63), DType::kU64));
  const Expr row = element(1, DType::kI32, index) - count_bits(from_cell);
  return select((int32(0) <= cell) & equal(from_cell & from_cell.like(1), 1) & (row < int32(rows)), row, int32(-1));
}

std::string key_of(int first, int64_t second, const Window& window) {
  return format("{} {} {}", first, second, settings_of(Pool{.window = window}));
}

Window centred(Window window) {
  for (WindowAxis& axis : window) {
    if (axis.size % 2 == 0)
      fail(ErrorCode::kUnsupported, "a submanifold convolution needs odd kernel sizes, not {}", axis.size);
    axis.stride = 1;
    axis.pad_before = axis.pad_after = axis.size / 2 * axis.dilation;
  }
  return window;
}

}  // namespace

void check_grid(const Grid& grid) {
  int64_t cells = 1;
  for (const int64_t size : {grid.batch, grid.sizes[0], grid.sizes[1], grid.sizes[2]}) {
    const bool fits = size >= 1 && size <= kLongestGridAxis;
    cells *= fits ? size : 1;
    if (fits && cells <= kMostCells) continue;
    fail(
        ErrorCode::kUnsupported,
        "a sparse tensor's grid is {} with a batch of {}. Each size must be from 1 to {}, and their product at most {}",
        join(grid.sizes, "x"), grid.batch, kLongestGridAxis, kMostCells);
  }
}

int SparseBuilder::add_level(ValueId cells, const GridWindow& reach, const Grid& grid, int64_t bound,
                             int64_t typical_count) {
  check_grid(grid);
  bound = std::min(bound, grid.cells());
  if (bound < 0 || bound > kMostSites)
    fail(ErrorCode::kUnsupported, "a sparse tensor's bound must be from 0 to {} sites, not {}", kMostSites, bound);
  Sites made = {.grid = grid,
                .rows = bound > kSortedChunk
                            ? round_up(bound, kSortedChunk)
                            : static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(bound, 32))),
                .typical_count = std::max<int64_t>(std::min(typical_count, bound), 1)};
  const Shape words = {ceil_div(grid.cells(), int64_t{64})};
  made.bitmap = add(MarkCells{reach}, {cells}, DType::kU64, words);
  made.ranks = scan(add(Map{count_bits(Expr::input(0, DType::kU64))}, {made.bitmap}, DType::kI32, words), {});
  made.count = add(Map{min(last_of(0), int32(made.rows))}, {made.ranks}, DType::kI32, {1});
  made.cells = add(ListCells{}, {made.bitmap, made.ranks}, DType::kI32, {made.rows});
  levels_.push_back(made);
  return static_cast<int>(levels_.size()) - 1;
}

int SparseBuilder::add_sites(ValueId cells, const Grid& grid, int64_t bound, int64_t typical_count) {
  return add_level(cells, {grid.sizes, grid.sizes}, grid, bound, typical_count);
}

ValueId SparseBuilder::rows_of(int level, ValueId cells) {
  const Sites& set = sites(level);
  return add(Map{row_of(Expr::input(2, DType::kI32), set.rows)}, {set.bitmap, set.ranks, cells}, DType::kI32,
             graph()[cells].shape);
}

ValueId SparseBuilder::cells_of(ValueId coordinates, const Grid& grid) {
  check_grid(grid);
  const Value given = graph()[coordinates];
  if (given.dtype != DType::kI32 || given.rank() != 2 || given.shape[1] != 4)
    fail(ErrorCode::kInvalidArgument, "coordinates are int32[rows, 4], not {}{}", name_of(given.dtype),
         to_string(given.shape));
  Expr cell = int32(0), inside = Expr::integer(1, DType::kBool);
  for (int axis = 0; axis < 4; ++axis) {
    const Expr place = Expr::fetch(0, DType::kI32, {Expr::index(0), Expr::integer(axis)});
    const Expr size = int32(axis == 0 ? grid.batch : grid.sizes[axis - 1]);
    cell = cell * size + place;
    inside = inside & (int32(0) <= place) & (place < size);
  }
  return add(Map{select(inside, cell, int32(-1))}, {coordinates}, DType::kI32, {given.shape[0]});
}

/// `rows` has the shape of the result, but for a size of 1 along `channel_axis`.
ValueId SparseBuilder::fetch_rows(ValueId features, ValueId rows, Shape shape, int channel_axis) {
  const DType dtype = graph()[features].dtype;
  shape.insert(shape.begin() + channel_axis, 1);
  rows = reshape(rows, shape);
  shape[channel_axis] = graph()[features].shape[1];
  const Expr row = Expr::input(1, DType::kI32);
  const Expr value = Expr::fetch(0, dtype, {tenon::cast(row, DType::kI64), Expr::index(channel_axis)});
  return add(Map{select(row < int32(0), value.like(0), value)}, {features, rows}, dtype, shape);
}

SparseTensor SparseBuilder::from_coordinates(ValueId features, ValueId coordinates, const Grid& grid) {
  const ValueId cells = cells_of(coordinates, grid);
  const Dim given = graph()[cells].shape[0];
  if (graph()[features].rank() != 2 || graph()[features].shape[0] != given)
    fail(ErrorCode::kInvalidArgument,
         "sparse features need a row for each of the {} coordinates, but have the shape {}", given.to_string(),
         to_string(graph()[features].shape));
  const int level = add_sites(cells, grid, given.max(), given.typical());
  const Sites set = sites(level);
  const ValueId outside = elementwise({cells}, [](auto v) { return tenon::cast(v[0] < int32(0), DType::kI32); });
  limit(SparseFault::kOutsideGrid, level, reduce(outside, Reduction::kSum, {0}), 0);
  const Expr repeated = tenon::cast(Expr::size(given), DType::kI32) - last_of(0);
  limit(SparseFault::kDuplicates, level, add(Map{repeated}, {set.ranks}, DType::kI32, {1}), 0);
  const ValueId sources = add(GroupPositions{}, {rows_of(level, cells)}, DType::kI32, {set.rows, 1});
  return {level, fetch_rows(features, sources, {set.rows}, 1)};
}

SparseBuilder::Step SparseBuilder::step_down(int from, const SparseLayer& layer) {
  const auto [known, is_new] = lower_levels_.try_emplace(key_of(from, layer.bound, layer.window));
  if (!is_new) return {from, known->second, layer.window};
  const Sites input = sites(from);
  Grid grid = input.grid;
  int64_t most = input.rows, stride = 1;
  for (int axis = 0; axis < 3; ++axis) {
    const WindowAxis& along = layer.window[axis];
    const int64_t room = grid.sizes[axis] + 2 * along.pad_before.constant() - along.dilation * (along.size - 1) - 1;
    grid.sizes[axis] = room < 0 ? 0 : room / along.stride + 1;
    most *= along.dilation == 1 ? ceil_div(along.size, along.stride) : along.size;
    stride *= along.stride;
  }
  // On lidar, a halved grid has from a third to nine tenths of the sites.
  const int64_t typical = stride > 1 ? input.typical_count * 11 / 20 : 2 * input.typical_count;
  const int level = add_level(input.cells, {input.grid.sizes, grid.sizes, layer.window, true}, grid,
                              std::min(layer.bound, most), typical);
  if (layer.bound < std::min(most, grid.cells()))
    limit(SparseFault::kTooManySites, level, sites(level).ranks, layer.bound);
  return {from, known->second = level, layer.window};
}

SparseBuilder::NeighbourMap SparseBuilder::map_between(int output, int input, const Window& window, bool transposed) {
  const auto [known, is_new] = maps_.try_emplace(key_of(output, input, window));
  if (!is_new) return known->second;
  const Sites &own = sites(output), &other = sites(input);
  const GridWindow reach = {own.grid.sizes, other.grid.sizes, window, transposed};
  const std::vector<ValueId> inputs = {own.cells, own.count, other.bitmap, other.ranks};
  // The sort is stable and falling, so the rows past the count, whose summary is zero, stay last.
  const int64_t chunk = std::min(own.rows, kSortedChunk);
  const Shape chunks = {own.rows / chunk, chunk};
  const ValueId summaries = add(FindNeighbours{reach, true}, inputs, DType::kU32, {own.rows});
  const ValueId places = sort(reshape(summaries, chunks), {.axis = 1, .descending = true}, chunk);
  const Expr row = tenon::cast(Expr::index(0) * Expr::integer(chunk) + Expr::input(0, DType::kI64), DType::kI32);
  known->second.order = reshape(add(Map{row}, {places}, DType::kI32, chunks), {own.rows});
  known->second.neighbours = add(FindNeighbours{reach}, inputs, DType::kI32, {own.rows, round_up(taps_of(window), 4)});
  return known->second;
}

SparseTensor SparseBuilder::convolve(SparseTensor x, ValueId weights, std::optional<ValueId> bias,
                                     const SparseLayer& layer) {
  if (!is_supported(layer.window))
    fail(ErrorCode::kUnsupported,
         "a sparse convolution needs 3 axes, at most {} taps, strides and dilations from 1 to {}, and padding up to {}",
         kMostTaps, kLongestWindowStep, kLongestWindowStep);
  Step step = {x.level, x.level, layer.window};
  if (layer.kind == SparseLayer::Kind::kSubmanifold) {
    step.window = centred(layer.window);
  } else if (layer.kind == SparseLayer::Kind::kRegular) {
    step = step_down(x.level, layer);
    if (!layer.rulebook.empty()) rulebooks_.insert_or_assign(layer.rulebook, step);
  } else {
    const auto found = rulebooks_.find(layer.rulebook);
    if (found == rulebooks_.end() || found->second.to != x.level)
      fail(ErrorCode::kInvalidArgument,
           "an inverse convolution needs the rulebook of the regular one that made its input's sites, but has {}",
           quote(layer.rulebook));
    step = {x.level, found->second.from, found->second.window};
  }

  const Value w = graph()[weights], features = graph()[x.features];
  const Shape wanted = {w.rank() > 0 ? w.shape[0] : 0, step.window[0].size, step.window[1].size, step.window[2].size,
                        features.shape[1]};
  if (!w.constant || w.shape != wanted)
    fail(ErrorCode::kInvalidArgument, "the weights should be a constant [filters, kernel..., channels] of {}, not {}{}",
         to_string(wanted), w.constant ? "" : "a computed ", to_string(w.shape));
  const int64_t filters = wanted[0].constant();
  const ValueId by_tap = constant(w.constant->reshaped({filters, taps_of(step.window), wanted[4].constant()}));
  graph()[by_tap].name = w.name;
  if (!bias) bias = constant(Tensor(DType::kF32, {filters}));

  const NeighbourMap map = map_between(step.to, x.level, step.window, layer.kind == SparseLayer::Kind::kInverse);
  const Sites& output = sites(step.to);
  SparseConv op = layer.op;
  op.typical_count = output.typical_count;
  return {step.to, add(op, {x.features, by_tap, *bias, map.neighbours, map.order, output.count}, features.dtype,
                       {output.rows, filters})};
}

ValueId SparseBuilder::to_dense(SparseTensor x) {
  const Sites& set = sites(x.level);
  const Expr row = row_of(tenon::cast(Expr::index(0), DType::kI32), set.rows);
  const ValueId rows = add(Map{row}, {set.bitmap, set.ranks}, DType::kI32, {set.grid.cells()});
  return fetch_rows(x.features, rows, {set.grid.batch, set.grid.sizes[0], set.grid.sizes[1], set.grid.sizes[2]}, 1);
}

ValueId SparseBuilder::features_at(SparseTensor x, ValueId cells) {
  const ValueId rows = rows_of(x.level, cells);
  return fetch_rows(x.features, rows, graph()[rows].shape, 1);
}

ValueId SparseBuilder::coordinates_of(int level) {
  const Sites& set = sites(level);
  const Expr cell = element(0, DType::kI32, Expr::index(0));
  Expr rest = cell, place = int32(0);
  for (int axis = 3; axis >= 0; --axis) {
    const Expr size = int32(axis == 0 ? set.grid.batch : set.grid.sizes[axis - 1]);
    place = select(equal(Expr::index(1), axis), apply(ScalarOp::kRemainder, rest, size), place);
    rest = rest / size;
  }
  return add(Map{select(cell < int32(0), int32(-1), place)}, {set.cells}, DType::kI32, {set.rows, 4});
}

void SparseBuilder::limit(SparseFault fault, int level, ValueId amount, int64_t allowed) {
  limits_.push_back({fault, level, amount, allowed});
}

ValueId SparseBuilder::status() {
  Expr found = Expr::integer(0), kind = found;
  std::vector<ValueId> amounts;
  for (auto one = limits_.rbegin(); one != limits_.rend(); ++one) {
    const Expr amount = last_of(static_cast<int>(amounts.size()));
    amounts.push_back(one->amount);
    const Expr broken = (amount < int32(0)) | (int32(one->allowed) < amount);
    found = select(broken, tenon::cast(amount, DType::kI64), found);
    kind = select(broken, Expr::integer(sparse_fault_kind(one->fault, one->level, one->allowed)), kind);
  }
  const Expr at = Expr::index(0), packed = -kind;
  const auto field = [&](int shift, int64_t mask) {
    return apply(ScalarOp::kShiftRight, packed, Expr::integer(shift)) & Expr::integer(mask);
  };
  const Expr word = select(equal(at, 0), field(kSparseFaultShift, 0xFF),
                           select(equal(at, 1), field(kSparseLevelShift, 0xFFFF),
                                  select(equal(at, 2), apply(ScalarOp::kReport, found, kind), field(0, UINT32_MAX))));
  return add(Map{tenon::cast(word, DType::kI32)}, amounts, DType::kI32, {4});
}

ValueId SparseBuilder::active_sites() {
  Expr count = int32(0);
  std::vector<ValueId> ranks;
  for (const Sites& level : levels_) {
    count = select(equal(Expr::index(0), std::ssize(ranks)), last_of(static_cast<int>(ranks.size())), count);
    ranks.push_back(level.ranks);
  }
  return add(Map{count}, ranks, DType::kI32, {std::ssize(ranks)});
}

}  // namespace tenon
