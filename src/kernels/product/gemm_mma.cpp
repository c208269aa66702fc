#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "kernels/product/gemm.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

struct MmaTile {
  int rows, columns;
  int warps_m, warps_n, warps_k;
  int row_bytes;
  int slots;
  bool is_pipelined = false;

  int threads() const { return 32 * warps_m * warps_n * warps_k; }
  int sums_per_thread() const { return rows * columns / (32 * warps_m * warps_n); }
  int slot_bytes() const { return (rows + columns) * row_bytes; }
  int shared_bytes() const { return std::max(slots * slot_bytes(), (warps_k - 1) * rows * columns * 4); }
};

constexpr MmaTile kMmaTiles[] = {
    {256, 128, 4, 2, 1, 64, 4},  {128, 256, 2, 4, 1, 64, 4}, {128, 128, 2, 2, 1, 128, 3}, {128, 128, 2, 2, 1, 64, 4},
    {128, 128, 2, 4, 1, 128, 3}, {256, 64, 4, 1, 1, 64, 4},  {128, 64, 2, 2, 1, 128, 3},  {128, 64, 4, 1, 1, 64, 4},
    {64, 128, 2, 2, 1, 128, 3},  {128, 96, 4, 1, 1, 64, 4},  {64, 64, 2, 2, 1, 128, 4},   {64, 64, 2, 2, 2, 128, 6},
    {128, 32, 4, 1, 1, 64, 4},   {128, 16, 4, 1, 1, 64, 4},  {64, 32, 4, 1, 1, 128, 4},   {64, 32, 4, 1, 2, 256, 4},
    {32, 64, 2, 2, 2, 256, 4},   {32, 32, 2, 1, 4, 256, 5},  {32, 32, 2, 1, 2, 128, 6},   {16, 32, 1, 1, 8, 256, 8},
    {32, 16, 2, 1, 4, 256, 8},   {16, 16, 1, 1, 8, 512, 6},  {96, 128, 2, 2, 1, 128, 3},  {48, 128, 1, 2, 2, 128, 4},
    {192, 128, 4, 2, 1, 64, 4},  {192, 64, 4, 1, 1, 128, 3}};

// A thread needs about 64 sums to keep the multipliers fed, so small tiles give each warp all of the tile and a share
// of the depth. The odd heights fill the GPU where powers of two would leave much of the last wave idle.
constexpr MmaTile kExactTiles[] = {{128, 128, 2, 4, 1, 128, 3}, {96, 128, 2, 4, 1, 128, 3}, {128, 64, 2, 2, 1, 128, 3},
                                   {128, 64, 2, 2, 1, 64, 3},   {112, 64, 1, 2, 4, 256, 2}, {96, 64, 2, 1, 4, 256, 2},
                                   {96, 64, 2, 1, 2, 128, 3},   {48, 128, 1, 2, 4, 256, 2}, {48, 128, 1, 2, 2, 128, 3},
                                   {64, 64, 1, 2, 2, 128, 3},   {48, 64, 1, 1, 4, 256, 3},  {48, 64, 1, 1, 8, 256, 3},
                                   {112, 32, 1, 1, 4, 128, 3},  {64, 32, 1, 1, 8, 512, 2},  {32, 64, 1, 1, 8, 512, 2},
                                   {64, 32, 1, 1, 8, 256, 3},   {32, 32, 1, 1, 8, 256, 3},  {256, 32, 4, 1, 1, 64, 3},
                                   {256, 16, 4, 1, 1, 64, 3},   {16, 32, 1, 1, 8, 256, 4},  {16, 16, 1, 1, 8, 512, 4}};

int resident_blocks(const MmaTile& tile, const Target& target) {
  // Data-centre GPUs have room for two of the largest blocks, and the others for one.
  const bool roomy = target.multiprocessor_shared_bytes > 128 * 1024;
  const int by_memory = (roomy ? 200 * 1024 : target.shared_bytes + 1024) / (tile.shared_bytes() + 1024);
  return std::clamp(std::min(by_memory, 65536 / (tile.threads() * (tile.sums_per_thread() * 5 / 4 + 64))), 1, 8);
}

Launch generate_gemm_mma(const Gemm& gemm, const MmaTile& tile, const Target& target) {
  const int run = gemm.direct_run(tile.columns / tile.warps_n);
  KernelWriter writer("gemm_mma", gemm.task);
  gemm.write_output(writer, tile.columns, !gemm.rows.is_multiple_of(tile.rows), run);
  const Dim tiles = gemm.write_tiles(writer, tile.rows, tile.columns);
  writer.constant("kWarpsM", tile.warps_m);
  writer.constant("kWarpsN", tile.warps_n);
  writer.constant("kWarpsK", tile.warps_k);
  writer.constant("kSlots", tile.slots);
  writer.constant("kExact", gemm.exact);
  writer.constant("kHalved", gemm.halved);
  writer.constant("kPipelined", tile.is_pipelined);
  const int sides = gemm.side_registers(tile.sums_per_thread());
  const bool has_early_sides = !gemm.exact && sides <= 32 && tile.sums_per_thread() <= 64;
  writer.constant("kEarlySides", has_early_sides);
  writer.constant("kLateSides", !has_early_sides && tile.is_pipelined && sides <= 64);
  gemm.write_row_copies(writer, tile.row_bytes);
  gemm.write_column_copies(writer, run);
  // Where copies pass through registers, ptxas left to itself spills for the sake of more resident blocks.
  return writer.finish({.grid = {tiles, 1, 1}, .threads = tile.threads(), .shared_bytes = tile.shared_bytes()},
                       (!target.has_async_copies && !target.is_ptx) || gemm.exact || tile.is_pipelined ? 1 : 0);
}

Estimate estimate_mma_us(const Gemm& gemm, const MmaTile& tile, const Target& target) {
  const double steps = static_cast<double>(ceil_div(gemm.chunks().typical(), int64_t{tile.row_bytes / 16}));
  const double depth_bytes = steps * tile.row_bytes;
  // A multiprocessor issues 128 instructions' lanes a cycle. Each chunk of a thread's rows and columns takes one, and
  // each copy about twelve.
  const double loads =
      tile.warps_n * 4.0 * tile.rows + tile.warps_m * 8.0 * tile.columns + 12.0 * (tile.rows + tile.columns);
  const double tensor_cycles =
      gemm.exact
          ? 1.2 * (tile.rows * tile.columns * 4.0 / target.fp32_products_per_cycle + loads / 128) * depth_bytes / 16
          : 1.3 * tile.rows * tile.columns * depth_bytes / 2 / target.products_per_cycle;
  // Each warp reads its own rows and columns from shared memory, 128 bytes a cycle, after the copies wrote them once.
  const double shared_cycles = depth_bytes * (tile.rows * (tile.warps_n + 1) + tile.columns * (tile.warps_m + 1)) / 128;
  return estimate_us(gemm.task, target,
                     {.blocks = gemm.typical_tiles(tile.rows, tile.columns),
                      .resident = resident_blocks(tile, target),
                      .multiply_cycles = std::max(tensor_cycles, shared_cycles),
                      .loaded_bytes = steps * tile.slot_bytes(),
                      .bytes_in_flight = 1.0 * (target.has_async_copies ? tile.slots - 1 : 1) * tile.slot_bytes(),
                      .unhidden_cycles = 200 + 150 * steps + 3.2 * tile.sums_per_thread() * tile.warps_k});
}

}  // namespace

void add_gemm_mma(const Task& task, const Target& target, Candidates& candidates) {
  const std::optional<Gemm> gemm = Gemm::of(task, target);
  if (!gemm || gemm->turned_b) return;
  const int64_t depth_bytes = 16 * gemm->chunks().max();
  for (MmaTile tile : gemm->exact ? std::span<const MmaTile>(kExactTiles) : kMmaTiles) {
    while (tile.row_bytes / 2 >= std::max<int64_t>(depth_bytes, 32)) tile.row_bytes /= 2;
    tile.warps_k = std::min(tile.warps_k, tile.row_bytes / 32);
    const int64_t useful_slots = target.has_async_copies ? ceil_div(depth_bytes, int64_t{tile.row_bytes}) + 1 : 2;
    tile.slots = static_cast<int>(std::clamp<int64_t>(useful_slots, 2, tile.slots));
    // Without cp.async a slot also passes through registers.
    const int copy_registers = target.has_async_copies ? 0 : tile.slot_bytes() / tile.threads() / 4;
    if (tile.shared_bytes() > target.shared_bytes ||
        tile.sums_per_thread() + copy_registers > (gemm->halved || gemm->exact ? 128 : 160))
      continue;
    // Blocks with fewer sums hide one another's latency, and more registers would leave room for fewer of them.
    tile.is_pipelined = target.has_async_copies && !gemm->exact && !gemm->halved && tile.sums_per_thread() >= 96 &&
                        tile.row_bytes >= 64 * tile.warps_k;
    const std::string details = format("{}x{} warps {}x{}x{} stages {}x{}", tile.rows, tile.columns, tile.warps_m,
                                       tile.warps_n, tile.warps_k, tile.slots, tile.row_bytes);
    candidates.emplace_back(gemm->exact ? "fma" : "mma", details, estimate_mma_us(*gemm, tile, target),
                            [gemm = *gemm, tile, &target] { return generate_gemm_mma(gemm, tile, target); });
  }
}

}  // namespace tenon
