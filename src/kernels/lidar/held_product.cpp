// The held forms of sparse convolution. The terms are those of held_rows.cuh.
#include <algorithm>
#include <bit>
#include <cmath>

#include "base/arithmetic.h"
#include "ir/sites.h"
#include "kernels/lidar/neighbour_product.h"
#include "kernels/product/gemm.h"

namespace tenon {
namespace {

/// More would leave the L1 cache too little for the rows.
constexpr int kMostHeldWeightBytes = 64 << 10;

struct HeldTile {
  bool by_wgmma;
  int columns, teams, bands, ahead;
  int taps = 0, steps = 0, slots = 0;

  int warps() const { return teams * (by_wgmma ? 4 : 1); }
  int unit_rows() const { return 16 * bands * (by_wgmma ? 4 : 1); }
  /// An odd number of fours puts the rows of one tap in different banks.
  int table_pitch() const { return 4 * (static_cast<int>(ceil_div(taps, 4)) | 1); }
  int shared_bytes() const { return slots * (columns * 128 + 16) + warps() * 16 * bands * table_pitch() * 4; }
};

constexpr HeldTile kHeldTiles[] = {
    {true, 16, 7, 1, 1},   {true, 16, 4, 1, 2},  {true, 32, 5, 1, 2},   {true, 64, 4, 1, 2},  {true, 128, 3, 1, 2},
    {false, 16, 12, 2, 1}, {false, 16, 8, 2, 1}, {false, 32, 12, 2, 1}, {false, 32, 8, 2, 1}, {false, 64, 8, 2, 1}};

/// [step, column, 128 bytes], from rows of whole steps.
Tensor in_held_order(const Tensor& rows, const HeldTile& tile) {
  const auto* const from = reinterpret_cast<const uint32_t*>(rows.data());
  Tensor slots = Tensor::uninitialized(DType::kU32, {int64_t{tile.steps} * tile.columns * 32});
  uint32_t* to = slots.elements<uint32_t>().data();
  for (int64_t step = 0; step < tile.steps; ++step)
    for (int64_t column = 0; column < tile.columns; ++column)
      for (int64_t word = 0; word < 32; ++word) {
        const int64_t chunk = (word / 4) ^ (column % 8);
        *to++ = from[(column * tile.steps + step) * 32 + chunk / 4 * 16 + word % 4 * 4 + chunk % 4];
      }
  return slots;
}

Launch generate_held(const Task& task, DType operand, const HeldTile& tile) {
  const Task product = as_matrix_product(task);
  const Gemm gemm(product, operand);
  const int run = gemm.direct_run(tile.columns);
  KernelWriter writer(tile.by_wgmma ? "held_wgmma" : "held_mma", task);
  gemm.write_output(writer, tile.columns, true, run);
  write_neighbour_map(writer, task, 4);
  write_gathered_rows(writer, task);
  writer.constant("kTeams", tile.teams);
  writer.constant("kBands", tile.bands);
  writer.constant("kAhead", tile.ahead);
  writer.constant("kSteps", tile.steps);
  writer.constant("kSlots", tile.slots);
  writer.constant("kTablePitch", tile.table_pitch());
  writer.constant("kSharedBytes", tile.shared_bytes());

  const int64_t padded = round_up(gemm.depth.constant(), 16 / size_of(operand));
  const int64_t pitch = int64_t{tile.steps} * 128 / size_of(operand), words = int64_t{tile.steps} * tile.columns * 32;
  const auto make = [=, w = task.inputs[kSparseWeights]] {
    return in_held_order(shuffle_rows(pack(w, operand, {pitch, padded, 1}, tile.columns * pitch), pitch, run), tile);
  };
  const View weights = writer.packed({"held", make}, DType::kU32, {words}, {1});
  writer.method("const u8* weights()", format("return reinterpret_cast<const u8*>({});", writer.pointer(weights)));
  return writer.finish({.grid = {ceil_div(gemm.rows, Dim(tile.unit_rows())), 1, 1},
                        .threads = 32 * tile.warps(),
                        .shared_bytes = tile.shared_bytes(),
                        .persistent = true},
                       1);
}

/// Not fitted to timings: it only has to give the tuner a fair shortlist.
double estimate_held_us(const Task& task, const HeldTile& tile, const Target& target) {
  constexpr double kCyclesPerRow = 1.5, kRoundCycles = 2500, kLoadCycles = 300;
  const auto rows = static_cast<double>(std::get<SparseConv>(task.op).typical_count);
  const double units = std::ceil(rows / tile.unit_rows() / target.multiprocessors);
  // Of one unit's step: the tensor cores, or the rows and the weights on their way through the L1 cache.
  const double multiply_cycles = 64.0 * tile.unit_rows() * tile.columns / target.products_per_cycle;
  const double cycles = tile.by_wgmma ? std::max(0.6 * multiply_cycles, kCyclesPerRow * tile.unit_rows() + tile.columns)
                                      : multiply_cycles + kCyclesPerRow * tile.unit_rows() + tile.columns;
  const double rounds = std::ceil(units / tile.teams);
  const double busy = tile.steps * std::hypot(units * cycles, rounds * kLoadCycles / tile.ahead);
  return kLaunchUs + (busy + rounds * kRoundCycles) / kCyclesPerUs;
}

}  // namespace

void add_held_products(const Task& task, DType operand, const Target& target, Candidates& candidates) {
  // Float32 would have to be rounded on its way, and has twice the bytes to hold.
  if (operand == DType::kF32) return;
  if (max_extent(task.inputs[kSparseFeatures]) / (16 / size_of(operand)) > INT32_MAX) return;
  const Shape& weights = task.inputs[kSparseWeights].shape;
  const auto columns = std::bit_ceil<uint64_t>(std::max<int64_t>(weights[0].constant(), 16));
  const int64_t chunks = weights[1].constant() * ceil_div(weights[2].constant() * size_of(operand), 16);
  for (HeldTile tile : kHeldTiles) {
    if (static_cast<uint64_t>(tile.columns) != columns || (tile.by_wgmma && !target.has_wgmma)) continue;
    tile.taps = tap_count_of(task), tile.steps = static_cast<int>(ceil_div(chunks, 8));
    tile.slots = std::min(tile.steps, kMostHeldWeightBytes / (tile.columns * 128));
    if ((!tile.by_wgmma && tile.slots < tile.steps) || tile.shared_bytes() > target.shared_bytes) continue;
    const std::string details = format("{}{}x{} teams {} ahead {}", tile.by_wgmma ? "wgmma " : "", tile.unit_rows(),
                                       tile.columns, tile.teams, tile.ahead);
    candidates.emplace_back("held", details, estimate_held_us(task, tile, target),
                            [&task, operand, tile] { return generate_held(task, operand, tile); });
  }
}

}  // namespace tenon
