#include <algorithm>
#include <cmath>
#include <memory>

#include "base/arithmetic.h"
#include "kernels/codegen/window.h"
#include "kernels/product/gemm.h"
#include "kernels/product/halo.h"
#include "kernels/product/merged_groups.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

constexpr int64_t kMostDepthBytes = 192;
constexpr int64_t kMostColumns = 160;

struct HaloTile {
  int warps_m, bands, warps_n;
  int columns = 0;
  int slots = 0;
  bool grouped = false;  ///< Each warp reads only the channels that it makes.
  int group_width = 0;   ///< Before the groups were merged.

  int height() const { return warps_m * bands; }
  int threads() const { return 32 * warps_m * warps_n; }
  int warp_columns() const { return columns / warps_n; }
  int sums_per_thread() const { return bands * warp_columns() / 2; }
};

constexpr HaloTile kHaloTiles[] = {{4, 4, 1}, {4, 2, 1}, {8, 2, 1}, {4, 1, 1}, {4, 4, 2}, {2, 4, 2}};

constexpr HaloTile kGroupedTiles[] = {{1, 7, 4}, {1, 4, 4}, {2, 4, 4}, {1, 2, 4}, {2, 7, 2}, {1, 7, 2},
                                      {2, 4, 2}, {2, 2, 2}, {2, 1, 2}, {4, 2, 1}, {2, 4, 1}, {4, 1, 1}};

int64_t depth_bytes(const Gemm& gemm) { return round_up(gemm.depth.constant() * size_of(gemm.operand), 32); }

int64_t slab_bytes(const Gemm& gemm, const HaloTile& tile) {
  return depth_bytes(gemm) * (tile.grouped ? tile.warps_n : 1);
}

int64_t halo_bytes(const Gemm& gemm, const HaloTile& tile) {
  const Window& window = gemm.conv->window;
  return halo_length(window[0], tile.height()) * round_up(halo_length(window[1], 16), window[1].stride) *
         (slab_bytes(gemm, tile) + 16);
}

int64_t halo_shared_bytes(const Gemm& gemm, const HaloTile& tile) {
  return tile.columns * (gemm.taps * depth_bytes(gemm) + 16) + tile.slots * halo_bytes(gemm, tile);
}

bool has_early_sides(const Gemm& gemm, const HaloTile& tile) {
  return gemm.side_registers(tile.sums_per_thread()) <= 32;
}

int registers_of(const Gemm& gemm, const HaloTile& tile) {
  const int weights = static_cast<int>(gemm.conv->window[0].size) * tile.warp_columns() / 4;
  return 48 + tile.sums_per_thread() + weights + std::min(gemm.side_registers(tile.sums_per_thread()), 32);
}

bool suits_halo(const Gemm& gemm) {
  if (!gemm.conv || gemm.conv->groups != 1 || gemm.exact || gemm.halved) return false;
  return is_compact(gemm.conv->window) && depth_bytes(gemm) <= kMostDepthBytes &&
         gemm.columns.constant() <= (gemm.taps > 1 ? kMostColumns : 48) && gemm.rows.max() <= INT32_MAX / 2;
}

Launch generate_halo(const Gemm& gemm, const HaloTile& tile) {
  const Window& window = gemm.conv->window;
  const View x = gemm.a();
  const Shape& shape = gemm.task.output.shape;
  const int size = size_of(gemm.operand), run = gemm.direct_run(tile.warp_columns());
  const int shared_bytes = static_cast<int>(halo_shared_bytes(gemm, tile));
  KernelWriter writer("halo_mma", gemm.task);
  gemm.write_output(writer, tile.columns, !shape[3].is_multiple_of(16), run);
  write_halo_window(writer, window, x.shape, shape, tile.height());
  writer.direction();
  writer.constant("kBands", tile.bands);
  writer.constant("kWarpsN", tile.warps_n);
  writer.constant("kSlots", tile.slots);
  writer.constant("kDepthBytes", depth_bytes(gemm));
  writer.constant("kGrouped", tile.grouped);
  if (tile.grouped) writer.constant("kGroupWidth", tile.group_width);
  writer.constant("kSharedBytes", shared_bytes);
  writer.constant("kRaggedHeight", !shape[2].is_multiple_of(tile.height()));
  writer.constant("kEarlySides", has_early_sides(gemm, tile));
  write_halo_input(writer, x, slab_bytes(gemm, tile));
  writer.method("const auto* b()", format("return {};", writer.pointer(gemm.b(writer, 32 / size, tile.columns, run))));
  const Dim tiles = shape[0] * ceil_div(shape[2], Dim(tile.height())) * ceil_div(shape[3], Dim(16));
  return writer.finish({.grid = {tiles, ceil_div(gemm.columns, Dim(tile.columns)), 1},
                        .threads = tile.threads(),
                        .shared_bytes = shared_bytes,
                        .persistent = true},
                       1);
}

Estimate estimate_halo_us(const Gemm& gemm, const HaloTile& tile, const Target& target) {
  const std::vector<int64_t> shape = typical(gemm.task.output.shape);
  const double blocks =
      static_cast<double>(shape[0] * ceil_div(shape[2], int64_t{tile.height()}) * ceil_div(shape[3], int64_t{16}) *
                          ceil_div(shape[1], int64_t{tile.columns}));
  const int by_memory = target.shared_bytes / static_cast<int>(halo_shared_bytes(gemm, tile) + 1024);
  const int resident = std::clamp(std::min(by_memory, 65536 / (tile.threads() * registers_of(gemm, tile))), 1, 8);
  const double filter_bytes = static_cast<double>(gemm.taps * depth_bytes(gemm));
  const double tensor_cycles = 16.0 * tile.height() * tile.columns * filter_bytes / 2 / target.products_per_cycle;
  const double shared_cycles =
      filter_bytes * (tile.columns * tile.warps_m + 8.0 * (tile.bands + 2) * tile.warps_m * tile.warps_n) / 128;
  const double in_turn = std::max(1.0, blocks / (target.multiprocessors * resident));
  const double halo = static_cast<double>(halo_bytes(gemm, tile));
  return estimate_us(gemm.task, target,
                     {.blocks = blocks,
                      .resident = resident,
                      .multiply_cycles = std::max(tensor_cycles, shared_cycles),
                      .loaded_bytes = halo + tile.columns * filter_bytes / in_turn / 2,
                      .bytes_in_flight = halo * tile.slots,
                      .unhidden_cycles = (tile.slots == 1 && in_turn > 1 ? 900 : 300) + 8.0 * tile.sums_per_thread()});
}

/// `owner` keeps the product's task alive, if the caller does not.
void add_tile(const Gemm& gemm, HaloTile tile, const std::shared_ptr<const Task>& owner, const Target& target,
              Candidates& candidates) {
  for (const int slots : {2, 1}) {
    tile.slots = slots;
    if (halo_shared_bytes(gemm, tile) > target.shared_bytes || registers_of(gemm, tile) > 200) continue;
    candidates.emplace_back(
        tile.grouped ? "grouped" : "halo",
        format("{}x16x{} warps {}x{} halos {}", tile.height(), tile.columns, tile.warps_m, tile.warps_n, slots),
        estimate_halo_us(gemm, tile, target), [gemm, tile, owner] { return generate_halo(gemm, tile); });
  }
}

void add_grouped(Task merged, int group_width, const Target& target, Candidates& candidates) {
  const auto task = std::make_shared<const Task>(std::move(merged));
  const std::optional<Gemm> gemm = Gemm::of(*task, target);
  if (!gemm || gemm->rows.max() > INT32_MAX / 2) return;
  for (HaloTile tile : kGroupedTiles) {
    tile.grouped = true, tile.group_width = group_width;
    tile.columns = tile.warps_n * static_cast<int>(gemm->depth.constant());
    if (slab_bytes(*gemm, tile) <= kMostDepthBytes) add_tile(*gemm, tile, task, target, candidates);
  }
}

}  // namespace

void write_halo_input(KernelWriter& writer, const View& x, int64_t slab_bytes) {
  writer.constant("kSlabBytes", slab_bytes);
  writer.constant("kPixelDataBytes", x.shape[1].constant() * size_of(x.dtype));
  writer.method("const Operand* a()", format("return {};", writer.pointer(x)));
  // Addresses outside the image must be aligned too, and the stride of an axis of size 1 could be anything.
  const auto stride = [&](int axis) { return writer.size(is_one(x.shape[axis]) ? Dim(0) : x.strides[axis]); };
  writer.method("Index offset(Index image, Index y, Index x)",
                format("return image * {} + y * {} + x * {};", stride(0), stride(2), stride(3)));
}

void add_halo_mma(const Task& task, const Target& target, Candidates& candidates) {
  if (const std::optional<int64_t> width = merged_group_width(task, target))
    return add_grouped(with_merged_groups(task, *width), static_cast<int>(task.inputs[1].shape[1].constant()), target,
                       candidates);
  const std::optional<Gemm> gemm = Gemm::of(task, target);
  if (!gemm || !suits_halo(*gemm)) return;
  const int columns = static_cast<int>(round_up(gemm->columns.constant(), 16));
  for (HaloTile tile : kHaloTiles)
    for (const int parts : {1, 2, 3, 5}) {
      if (columns % (16 * parts * tile.warps_n) != 0 || (parts > 1 && columns <= 32)) continue;
      tile.columns = columns / parts;
      add_tile(*gemm, tile, nullptr, target, candidates);
    }
}

}  // namespace tenon
