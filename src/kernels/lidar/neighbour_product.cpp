// The convolution of lidar networks, over a map of each row's neighbours.
#include "kernels/lidar/neighbour_product.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/arithmetic.h"
#include "ir/sites.h"
#include "kernels/codegen/packing.h"
#include "kernels/product/gemm.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

/// The terms are those of neighbour_tiles.cuh.
struct NeighbourTile {
  bool is_explicit;
  int own_rows, rows, columns;
  int warps_m, warps_n;
  int row_bytes;
  int slots;
  bool by_wgmma = false;

  int threads() const { return 32 * warps_m * warps_n; }
  int slot_bytes() const { return (rows + columns) * row_bytes; }
  int shared_bytes(int taps) const {
    const int own = is_explicit ? 4 * own_rows * (columns + 8) + taps * (4 + own_rows) : 4 * (rows + 2 * taps + 1);
    return slots * slot_bytes() + 4 * taps * (own_rows + 4) + own;
  }
};

constexpr NeighbourTile kNeighbourTiles[] = {{false, 128, 128, 16, 4, 1, 128, 2},
                                             {false, 128, 128, 16, 8, 1, 128, 3},
                                             {false, 64, 64, 16, 4, 1, 128, 3},
                                             {false, 128, 128, 32, 4, 1, 128, 3},
                                             {false, 128, 128, 32, 4, 1, 64, 3},
                                             {false, 64, 64, 32, 4, 1, 128, 3},
                                             {false, 128, 128, 64, 4, 1, 128, 3},
                                             {false, 128, 128, 64, 4, 2, 128, 3},
                                             {false, 64, 64, 64, 2, 2, 128, 3},
                                             {false, 64, 64, 64, 2, 2, 256, 3},
                                             {false, 128, 128, 128, 2, 4, 128, 4},
                                             {false, 128, 128, 128, 2, 4, 64, 4},
                                             {false, 96, 96, 128, 2, 4, 128, 4},
                                             {false, 64, 64, 128, 2, 2, 128, 3},
                                             {false, 64, 64, 128, 2, 4, 128, 4},
                                             {true, 256, 128, 16, 8, 1, 64, 3},
                                             {true, 128, 64, 16, 4, 1, 64, 4},
                                             {true, 256, 128, 32, 8, 1, 64, 3},
                                             {true, 128, 64, 32, 4, 1, 128, 4},
                                             {true, 128, 64, 64, 4, 2, 128, 3},
                                             {true, 64, 64, 64, 2, 2, 128, 2},
                                             {true, 128, 128, 128, 4, 2, 256, 2},
                                             {true, 64, 64, 128, 2, 4, 128, 2},
                                             {true, 64, 64, 64, 2, 2, 256, 2},
                                             {true, 64, 64, 16, 4, 1, 64, 3},
                                             {false, 64, 64, 32, 4, 1, 128, 4, true},
                                             {false, 128, 128, 32, 8, 1, 128, 4, true},
                                             {false, 128, 128, 64, 8, 1, 128, 4, true},
                                             {false, 64, 64, 64, 4, 1, 128, 4, true},
                                             {false, 256, 256, 64, 16, 1, 128, 4, true},
                                             {false, 64, 64, 128, 4, 1, 128, 4, true},
                                             {false, 128, 128, 128, 8, 1, 128, 3, true},
                                             {false, 192, 192, 128, 12, 1, 128, 5, true}};

Launch generate_generic(const Task& task) {
  const View &x = task.inputs[kSparseFeatures], &w = task.inputs[kSparseWeights];
  const bool scaled = task.scale.has_value();
  const int64_t columns = w.shape[0].constant(), depth = w.shape[2].constant(), count = product(w.shape).constant();
  const int lanes = lanes_within(columns, 4);
  KernelWriter writer("neighbour_product", task);
  write_epilogue(writer, task, {{{"at.row", {0}}, {"at.column", {1}}}, lanes});
  write_neighbour_map(writer, task, 1);
  writer.type("Sum", scaled ? DType::kI32 : DType::kF32);
  writer.size_method("columns", columns);
  writer.size_method("depth", depth);
  const auto filters_last = [=] { return pack(w, w.dtype, {1, depth * columns, columns}, count); };
  const View weights = writer.packed({"filters last", filters_last}, w.dtype, {count}, {1});
  writer.method("const auto* weights()", format("return {};", writer.pointer(weights)));
  write_element(writer, "stored_x", x);
  writer.method("Sum x(Index row, Index k)", "return widen(stored_x(row, k));");
  write_element(writer, "stored_bias", task.inputs[*task.bias]);
  writer.method("float bias(Index column)", "return widen(stored_bias(column));");
  if (scaled) write_element(writer, "stored_scale", task.inputs[*task.scale]);
  writer.method("float scale(Index column)", scaled ? "return widen(stored_scale(column));" : "return 1;");
  return writer.finish(step_over(task.output.shape[0] * (columns / lanes), 256));
}

Launch generate_mma(const Task& task, DType operand, const NeighbourTile& tile) {
  const View& w = task.inputs[kSparseWeights];
  const int taps = tap_count_of(task);
  const Task product = as_matrix_product(task);
  const Gemm gemm(product, operand);
  KernelWriter writer(tile.is_explicit ? "explicit_mma" : tile.by_wgmma ? "implicit_wgmma" : "implicit_mma", task);
  gemm.write_output(writer, tile.columns, true, gemm.direct_run(tile.columns / tile.warps_n));
  write_neighbour_map(writer, task, 4);
  if (!tile.is_explicit) write_element(writer, "order", task.inputs[kSparseOrder]);
  writer.constant("kOwnRows", tile.own_rows);
  writer.constant("kTileRows", tile.rows);
  writer.constant("kWarpsM", tile.warps_m);
  writer.constant("kWarpsN", tile.warps_n);
  writer.constant("kSlots", tile.slots);
  writer.constant("kRowBytes", tile.row_bytes);
  writer.constant("kSharedBytes", tile.shared_bytes(taps));
  write_gathered_rows(writer, task);

  const int64_t padded = round_up(gemm.depth.constant(), 16 / size_of(operand)), pitch = taps * padded;
  const int64_t count = gemm.columns.constant() * pitch;
  const auto make = [=] {
    Tensor packed = pack(w, operand, {pitch, padded, 1}, count);
    if (operand == DType::kF32) round_to_tf32(packed);
    return packed;
  };
  writer.method("const Operand* b()",
                format("return {};", writer.pointer(writer.packed({"whole chunks", make}, operand, {count}, {1}))));
  writer.method("Index b_offset(Index, Index column)", format("return column * {};", pitch));
  const Dim tiles = ceil_div(gemm.rows, Dim(tile.own_rows)) * ceil_div(gemm.columns, Dim(tile.columns));
  return writer.finish(
      {.grid = {tiles, 1, 1}, .threads = tile.threads(), .shared_bytes = tile.shared_bytes(taps), .persistent = true},
      1);
}

/// Not fitted to timings: it only has to give the tuner a fair shortlist.
double estimate_mma_us(const Task& task, DType operand, const NeighbourTile& tile, const Target& target) {
  constexpr double kTapsOfARow = 0.4, kTapsOfATile = 0.8;
  const Shape& weights = task.inputs[kSparseWeights].shape;
  const int taps = tap_count_of(task);
  const int64_t tap_bytes = round_up(weights[2].constant() * size_of(operand), 16);
  const double steps = tile.is_explicit
                           ? taps * std::ceil(kTapsOfARow * tile.own_rows / tile.rows) *
                                 static_cast<double>(ceil_div(tap_bytes, int64_t{tile.row_bytes}))
                           : std::ceil(kTapsOfATile * taps * static_cast<double>(tap_bytes) / tile.row_bytes);
  const double bytes = steps * tile.row_bytes;
  const double scatter_cycles = tile.is_explicit ? steps * kTapsOfARow * tile.own_rows * tile.columns / 8 : 0;
  const int column_readers = tile.by_wgmma ? tile.warps_m / 4 : tile.warps_m;
  const double shared_cycles = bytes * (tile.rows * (tile.warps_n + 1) + tile.columns * (column_readers + 1)) / 128;
  const int64_t blocks = ceil_div(std::get<SparseConv>(task.op).typical_count, int64_t{tile.own_rows}) *
                         ceil_div(weights[0].constant(), int64_t{tile.columns});
  return estimate_us(task, target,
                     {.blocks = static_cast<double>(blocks),
                      .resident = std::clamp(target.shared_bytes / tile.shared_bytes(taps), 1, 1024 / tile.threads()),
                      .multiply_cycles = std::max(
                          (tile.by_wgmma ? 0.4 : 0.65) * tile.rows * tile.columns * bytes / target.products_per_cycle,
                          shared_cycles + scatter_cycles),
                      .loaded_bytes = bytes * (tile.rows / 2.0 + tile.columns),
                      .bytes_in_flight = 1.0 * (tile.slots - 1) * tile.slot_bytes(),
                      .unhidden_cycles = 3000 + 150 * steps});
}

}  // namespace

int tap_count_of(const Task& task) { return static_cast<int>(task.inputs[kSparseWeights].shape[1].constant()); }

void write_neighbour_map(KernelWriter& writer, const Task& task, int lanes) {
  writer.constant("kTaps", tap_count_of(task));
  writer.size_method("sources", task.inputs[kSparseFeatures].shape[0]);
  write_element(writer, "count", task.inputs[kSparseCount]);
  writer.method("Index live_rows()", format("return lesser<Index>(count(0), {});", writer.size(task.output.shape[0])));
  const LoadCode load = load_code(writer, task.inputs[kSparseNeighbours], {{"row", {0}}, {"tap", {1}}}, lanes);
  writer.method(format("{} neighbours(Index row, Index tap)", load.type), format("return {};", load.value));
}

void write_gathered_rows(KernelWriter& writer, const Task& task) {
  const View& x = task.inputs[kSparseFeatures];
  writer.constant("kDepth", x.shape[1].constant());
  writer.method("const Operand* a()", format("return {};", writer.pointer(x)));
  writer.method("Index row_offset(Index row)", format("return {};", offset_code(writer, x, {{"row", {0}}})));
}

Task as_matrix_product(Task task) {
  View& w = task.inputs[kSparseWeights];
  w.shape = {w.shape[2], w.shape[0]};
  w.strides = {w.strides[2], w.strides[0]};
  task.inputs.erase(task.inputs.begin() + kSparseNeighbours, task.inputs.begin() + kSparseScale);
  if (task.scale) task.scale = kSparseNeighbours;
  task.op = MatMul{};
  return task;
}

std::vector<OperandForm> neighbour_product_forms(const Task& task, const Target& target) {
  const std::optional<DType> operand = tensor_core_type(task, target);
  if (!operand) return {};
  return {{kSparseFeatures, *operand, 1}};
}

void add_neighbour_product(const Task& task, const Target& target, Candidates& candidates) {
  // A multiprocessor's plain lanes do a few dozen of these products a cycle.
  const double generic_us = describe(task).flops / (32.0 * target.multiprocessors) / kCyclesPerUs;
  candidates.push_back(generic_candidate(20 * kLaunchUs + generic_us, [&task] { return generate_generic(task); }));

  const std::optional<DType> operand = tensor_core_type(task, target);
  if (!operand || !has_form(task.inputs[kSparseFeatures], {kSparseFeatures, *operand, 1})) return;
  add_held_products(task, *operand, target, candidates);
  const Shape& weights = task.inputs[kSparseWeights].shape;
  const int taps = tap_count_of(task);
  const auto widest = static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(weights[0].constant(), 16, 128)));
  const int64_t tap_bytes = round_up(weights[2].constant() * size_of(*operand), 16);
  for (NeighbourTile tile : kNeighbourTiles) {
    if (tile.columns != widest && (tile.columns != 64 || widest < 64)) continue;
    // wgmma would truncate float32 where it must be rounded.
    if (tile.by_wgmma && (!target.has_wgmma || *operand == DType::kF32)) continue;
    while (tile.row_bytes / 2 >= std::max<int64_t>(tile.is_explicit ? tap_bytes : taps * tap_bytes, 32))
      tile.row_bytes /= 2;
    // Without cp.async a slot passes through registers.
    if (!target.has_async_copies) tile.slots = 2, tile.row_bytes = std::min(tile.row_bytes, 64);
    if (tile.shared_bytes(taps) > target.shared_bytes) continue;
    const std::string details =
        format("{}{}x{} warps {}x{} stages {}x{}{}", tile.is_explicit ? format("{} in ", tile.own_rows) : "", tile.rows,
               tile.columns, tile.warps_m, tile.warps_n, tile.slots, tile.row_bytes, tile.by_wgmma ? " wgmma" : "");
    candidates.emplace_back(tile.is_explicit ? "explicit" : "implicit", details,
                            estimate_mma_us(task, *operand, tile, target),
                            [&task, operand = *operand, tile] { return generate_mma(task, operand, tile); });
  }
}

}  // namespace tenon
