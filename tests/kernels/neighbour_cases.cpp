// Sparse tensors. Their coordinates and points are constants, so that they can lie on surfaces as a lidar's do; the
// graphs are not optimised, which would fold them away.
#include <cmath>
#include <random>
#include <set>

#include "ir/sites.h"
#include "ir/voxels.h"
#include "kernels/sketch.h"

namespace tenon::testing {
namespace {

using Kind = SparseLayer::Kind;

struct Layer {
  std::string name;
  DType dtype = DType::kF16;
  int64_t sites = 0;
  int64_t channels = 16;
  int64_t filters = 16;
  Kind kind = Kind::kSubmanifold;
  Window window = square(3, 1, 1, 3);
  Grid grid = {{13, 11, 7}};
  int64_t bound = 4000;
  bool shortcut = false;
};

/// Different cells in no order, most of them on one level.
Tensor scattered_coordinates(const Grid& grid, int64_t count) {
  std::mt19937 random(count);
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  std::set<std::array<int64_t, 4>> seen;
  std::vector<int64_t> rows;
  while (std::ssize(seen) < count) {
    const std::array<int64_t, 4> row = {below(grid.batch), below(grid.sizes[0]), below(grid.sizes[1]),
                                        below(4) > 0 ? 0 : below(grid.sizes[2])};
    if (seen.insert(row).second) rows.insert(rows.end(), row.begin(), row.end());
  }
  return tensor_from_integers(DType::kI32, {count, 4}, rows);
}

SparseTensor convolve(SparseBuilder& builder, SparseTensor x, const Layer& layer, Kind kind, int64_t filters) {
  Graph& graph = builder.graph();
  const DType dtype = graph[x.features].dtype;
  const Window& window = layer.window;
  const std::vector<int64_t> shape = {filters, window[0].size, window[1].size, window[2].size,
                                      graph[x.features].shape[1].constant()};
  const ValueId weights = builder.constant(exact_values(dtype, shape, 1, 0.125F));
  const ValueId bias = builder.constant(exact_values(dtype, {filters}, 2, 0.125F));
  SparseLayer settings = {kind, window, "down", layer.bound};
  if (layer.dtype == DType::kI8)
    settings.op = {.input_range = 127.0 / 16, .weight_ranges = std::vector(filters, 127.0 / 64)};
  return builder.convolve(x, weights, bias, settings);
}

Case make_case(const Layer& layer) {
  Case made = {format("{} ({})", layer.name, name_of(layer.dtype))};
  SparseBuilder builder(made.graph);
  const ValueId features =
      builder.input("x", is_float(layer.dtype) ? layer.dtype : DType::kF16, {layer.sites, layer.channels});
  const SparseTensor x =
      builder.from_coordinates(features, builder.constant(scattered_coordinates(layer.grid, layer.sites)), layer.grid);
  SparseTensor y =
      convolve(builder, x, layer, layer.kind == Kind::kInverse ? Kind::kRegular : layer.kind, layer.filters);
  if (layer.kind == Kind::kInverse) {
    // Signs keep the second layer's sums exact.
    y.features = builder.elementwise({y.features},
                                     [](auto v) { return select(v[0] < v[0].like(0), v[0].like(-1), v[0].like(1)); });
    y = convolve(builder, y, layer, Kind::kInverse, layer.channels);
  }
  if (layer.shortcut)
    y.features = builder.elementwise({y.features, x.features}, [](auto v) { return max(v[0] + v[1], v[0].like(0)); });
  builder.output("y", builder.features_at(y, builder.sites(y.level).cells));
  builder.output("status", builder.status());
  const Precision precision = layer.dtype == DType::kI8 ? Precision::kInt8 : Precision::kTf32;
  use_8_bits(made.graph, precision);
  fuse_maps(made.graph);
  apply_precision(made.graph, precision);
  return made;
}

/// With crowded voxels, points that are out of range or not finite, and rows past the count.
Case voxel_case(const std::string& name, int64_t count, int64_t most_voxels) {
  constexpr int64_t kRoom = 3000;
  Tensor points = exact_values(DType::kF32, {kRoom, 4}, 3, 0.75F);
  const Tensor far = random_tensor(DType::kI8, {kRoom}, 4, -40, 40);
  for (int64_t i = 0; i < kRoom; i += 2) points.elements<float>()[4 * i] = far.elements<int8_t>()[i];
  for (int64_t i = 0; i < points.count(); i += 97) points.elements<float>()[i] = i % 2 == 0 ? NAN : INFINITY;
  Case made = {name};
  SparseBuilder builder(made.graph);
  const VoxelSettings settings = {{-32, -1, -1}, {32, 2, 2}, {0.5, 1, 1}, 4, most_voxels};
  const ValueId counted = builder.constant(tensor_from_integers(DType::kI32, {1}, {&count, 1}));
  const Voxels voxels = voxelize(builder, builder.constant(points), counted, settings, {{4, 3, 128}}, true);
  builder.output("dense", builder.to_dense(voxels.tensor));
  builder.output("coordinates", builder.coordinates_of(voxels.tensor.level));
  builder.output("left out", voxels.points_left_out);
  builder.output("status", builder.status());
  return made;
}

/// Runs of every length about a warp's, in no order of rows, with terms and ends that are out of range.
Case runs_case(DType dtype, int64_t channels) {
  constexpr int64_t kRows = 29, kWeights = 7, kRuns = 11, kTerms = 700;
  constexpr int64_t kLengths[kRuns] = {0, 1, 2, 11, 13, 31, 32, 33, 64, 301, 400};
  std::vector<int64_t> runs;
  int64_t begin = -1;
  for (int64_t run = 0; run < kRuns; begin += kLengths[run++])
    runs.insert(runs.end(), {run * 4 % kRuns, begin, begin + kLengths[run], 0});
  Case made = {format("runs of {} channels ({})", channels, name_of(dtype))};
  Builder builder(made.graph);
  const std::vector<ValueId> inputs = {
      builder.input("x", dtype, {kRows, channels}),
      builder.transpose(builder.input("weights", dtype, {kWeights, kRows}), {1, 0}),
      builder.constant(random_tensor(DType::kI32, {kTerms}, 5, -2, kRows * kWeights + 2)),
      builder.constant(tensor_from_integers(DType::kI32, {kRuns, 4}, runs))};
  builder.output("y", builder.add(SumRuns{}, inputs, dtype, {kRuns, channels}));
  return made;
}

}  // namespace

std::vector<Case> run_cases() {
  return {runs_case(DType::kF16, 80), runs_case(DType::kF32, 80), runs_case(DType::kBF16, 256),
          runs_case(DType::kF16, 5)};
}

std::vector<Case> neighbour_cases() {
  const Window down = square(3, 2, 1, 3);
  const Layer layers[] = {
      {.name = "five channels", .sites = 129, .channels = 5},
      {.name = "no sites", .channels = 8, .filters = 32, .kind = Kind::kRegular, .window = down},
      {.name = "a shortcut", .sites = 257, .channels = 32, .filters = 32, .shortcut = true},
      {.name = "odd channels, down",
       .sites = 211,
       .channels = 19,
       .filters = 45,
       .kind = Kind::kRegular,
       .window = down},
      {.name = "wide and thin",
       .sites = 97,
       .channels = 136,
       .filters = 136,
       .kind = Kind::kRegular,
       .window = {{1}, {1}, {3, 2}},
       .grid = {{5, 4, 5}, 2}},
      {.name = "there and back", .sites = 63, .kind = Kind::kInverse, .window = Window(3, {2, 3})},
      {.name = "past the bound", .sites = 40, .kind = Kind::kRegular, .window = square(3, 1, 2, 3), .bound = 50},
      {.name = "many taps",
       .dtype = DType::kBF16,
       .sites = 31,
       .channels = 8,
       .filters = 3,
       .window = square(5, 1, 1, 3)},
      {.name = "one site", .dtype = DType::kF32, .sites = 1, .channels = 6, .filters = 24},
      {.name = "a shortcut", .dtype = DType::kI8, .sites = 65, .shortcut = true},
      {.name = "down",
       .dtype = DType::kI8,
       .sites = 70,
       .channels = 40,
       .filters = 64,
       .kind = Kind::kRegular,
       .window = down},
      {.name = "eleven bytes a row", .dtype = DType::kI8, .sites = 45, .channels = 11, .filters = 30},
      {.name = "wide", .dtype = DType::kI8, .sites = 193, .channels = 128, .filters = 128, .shortcut = true},
      {.name = "large, in rounds", .sites = 40009, .channels = 72, .filters = 40, .grid = {{300, 300, 3}}},
      {.name = "large, in chunks", .sites = 4099, .channels = 64, .filters = 64, .grid = {{200, 300, 41}}},
      {.name = "large, many tiles", .sites = 70001, .filters = 128, .grid = {{400, 400, 3}}},
  };
  std::vector<Case> cases = {voxel_case("voxels", 2901, 1000), voxel_case("too many voxels", 3000, 100),
                             voxel_case("too many points", 3001, 1000)};
  for (const Layer& layer : layers) cases.push_back(make_case(layer));
  return cases;
}

}  // namespace tenon::testing
