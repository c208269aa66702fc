#include "kernels/product/halo_wgmma.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include "base/arithmetic.h"
#include "kernels/codegen/core_matrices.h"
#include "kernels/codegen/tma_ring.h"
#include "kernels/codegen/window.h"
#include "kernels/product/halo.h"
#include "kernels/product/merged_groups.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

/// The kernel has no loop over them.
constexpr int kMostPatchInstructions = 160;
/// Each part of a product without groups fetches all the input again.
constexpr int kMostPatchParts = 16;

/// How a patch's input lies in a slot.
struct Planes {
  int slices;  ///< Of 32 bytes, in a pixel.
  int row_bytes;
  int height, width, count;

  Planes(const Gemm& gemm, int bands)
      : slices(static_cast<int>(ceil_div(gemm.depth.constant() * size_of(gemm.operand), int64_t{32}))) {
    const Window& window = gemm.conv->window;
    const auto reach = [](const WindowAxis& axis) {
      return static_cast<int>((axis.size - 1) * axis.dilation / axis.stride);
    };
    for (row_bytes = 128; 3 * round_up(32 * slices, row_bytes) > 4 * 32 * slices;) row_bytes /= 2;
    height = 8 * bands + reach(window[0]), width = 8 + reach(window[1]);
    count = static_cast<int>(window[0].stride * window[1].stride) * ceil_div(32 * slices, row_bytes);
  }

  int slot_bytes() const { return count * round_up(height * width, 8) * row_bytes; }
};

int patch_parts(const Gemm& gemm, const PatchTile& tile) {
  return static_cast<int>(ceil_div(gemm.columns.constant(), int64_t{tile.columns}));
}

Dim patch_count(const Gemm& gemm, const PatchTile& tile) {
  const Shape& shape = gemm.task.output.shape;
  return shape[0] * ceil_div(shape[2], Dim(8 * tile.bands)) * ceil_div(shape[3], Dim(8));
}

/// Over all parts.
int64_t typical_patches(const Gemm& gemm, const PatchTile& tile) {
  return patch_count(gemm, tile).typical() * patch_parts(gemm, tile);
}

int patch_weight_bytes(const Gemm& gemm, const PatchTile& tile) {
  return static_cast<int>(gemm.taps) * Planes(gemm, tile.bands).slices * 32 * tile.columns;
}

int patch_shared_bytes(const Gemm& gemm, const PatchTile& tile) {
  return tile.groups * tile.slots * Planes(gemm, tile.bands).slot_bytes() + patch_weight_bytes(gemm, tile) +
         tile.own_bytes + kBarrierBytes;
}

void write_patch_weights(KernelWriter& writer, const Gemm& gemm, const PatchTile& tile, int run) {
  const int64_t depth = gemm.depth.constant(), columns = gemm.columns.constant();
  const int64_t padded = round_up(depth, int64_t{32 / size_of(gemm.operand)});
  Places depths;
  for (int64_t i = 0; i < gemm.taps * padded; ++i)
    depths.push_back(i % padded < depth ? i / padded * depth + i % padded : -1);
  const auto fill = [=, width = tile.columns, weights = CoreMatrices(gemm)](std::vector<std::byte>& bytes) {
    CoreMatrices reader = weights;
    for (int64_t first = 0; first < columns; first += width)
      reader.append(shuffled_places(first, width, columns, run), depths, bytes);
  };
  write_bytes(writer, "weights", format("patches of {} by {}", tile.columns, depth),
              int64_t{patch_parts(gemm, tile)} * patch_weight_bytes(gemm, tile), fill);
}

void add_patch_tiles(std::vector<PatchTile>& tiles, const Gemm& gemm, const Target& target, int width,
                     int group_width) {
  for (PatchTile tile : {PatchTile{width, 1}, {width, 2}, {width, 3}, {width, 4}, {width, 4, 2}}) {
    const int sums = tile.bands * width / 2;
    tile.own_bytes = 8 * width, tile.group_width = group_width;
    if (sums + gemm.side_registers(sums) + 48 <= tile.registers() && fit_patches(gemm, target, tile))
      tiles.push_back(tile);
  }
}

/// `owner` keeps the product's task alive, if the caller does not.
void offer_patches(const Gemm& gemm, const std::vector<PatchTile>& tiles, const std::shared_ptr<const Task>& owner,
                   const Target& target, Candidates& candidates) {
  for (const PatchTile& tile : tiles)
    candidates.emplace_back("patches", tile.details(), estimate_us(gemm.task, target, patch_work(gemm, tile, target)),
                            [gemm, tile, owner] {
                              KernelWriter writer("halo_wgmma", gemm.task);
                              return writer.finish(write_patches(writer, gemm, tile), 1);
                            });
}

void add_grouped_patches(const Task& task, int64_t width, const Target& target, Candidates& candidates) {
  const auto merged = std::make_shared<const Task>(with_merged_groups(task, width));
  const std::optional<Gemm> gemm = Gemm::of(*merged, target);
  if (!gemm || !suits_patches(*gemm, target)) return;
  std::vector<PatchTile> tiles;
  add_patch_tiles(tiles, *gemm, target, static_cast<int>(width), static_cast<int>(task.inputs[1].shape[1].constant()));
  offer_patches(*gemm, tiles, merged, target, candidates);
}

}  // namespace

std::string PatchTile::details() const {
  return format("{}x8x{} groups {} stages {}", 8 * bands, columns, groups, slots);
}

bool suits_patches(const Gemm& gemm, const Target& target) {
  return suits_wgmma(gemm, target) && gemm.conv != nullptr && gemm.conv->groups == 1 && gemm.taps > 1 &&
         is_compact(gemm.conv->window) && gemm.rows.max() <= INT32_MAX / 2 &&
         gemm.depth.constant() * gemm.taps * size_of(gemm.operand) <= 32 * kMostPatchInstructions &&
         is_mappable_image(gemm.a());
}

bool fit_patches(const Gemm& gemm, const Target& target, PatchTile& tile) {
  const int64_t each = ceil_div(typical_patches(gemm, tile), int64_t{target.multiprocessors});
  if ((tile.group_width == 0 && patch_parts(gemm, tile) > kMostPatchParts) ||
      each < (tile.bands > 1 ? 2 * tile.groups : tile.groups) || (tile.groups == 1 && each > 2) ||
      gemm.taps * Planes(gemm, tile.bands).slices * tile.bands > kMostPatchInstructions)
    return false;
  // With few warpgroups, none has another's products to hide the wait for its input behind.
  const int fewest = each > 2 * tile.groups && tile.groups < 3 ? 2 : 1;
  for (tile.slots = static_cast<int>(std::min<int64_t>(ceil_div(each, int64_t{tile.groups}), 3)); tile.slots >= fewest;
       --tile.slots)
    if (patch_shared_bytes(gemm, tile) <= target.shared_bytes) return true;
  return false;
}

bool has_ragged_patches(const Gemm& gemm, const PatchTile& tile) {
  const Shape& shape = gemm.task.output.shape;
  return !shape[2].is_multiple_of(8 * tile.bands) || !shape[3].is_multiple_of(8);
}

TileWork patch_work(const Gemm& gemm, const PatchTile& tile, const Target& target) {
  const Planes planes(gemm, tile.bands);
  const auto patches = static_cast<double>(typical_patches(gemm, tile));
  const double instruction_cycles = std::max(tile.columns / 2.0, (64 + tile.columns) / 4.0);
  // Weights arrive while the kernel before still runs, if there is room for both.
  const double weights = patch_weight_bytes(gemm, tile) / std::ceil(patches / target.multiprocessors) / 4;
  return {.blocks = patches,
          .resident = tile.groups,
          .multiply_cycles = static_cast<double>(gemm.taps) * planes.slices * tile.bands * instruction_cycles,
          .loaded_bytes = planes.slot_bytes() + weights,
          .bytes_in_flight = 1.0 * tile.slots * planes.slot_bytes(),
          .unhidden_cycles = (tile.slots == 1 ? 400 : 200) + 3.0 * tile.bands * tile.columns,
          .lines = 1.0 * planes.count * planes.height * planes.width};
}

Step write_patches(KernelWriter& writer, const Gemm& gemm, const PatchTile& tile) {
  const Window& window = gemm.conv->window;
  const Planes planes(gemm, tile.bands);
  const View x = gemm.a();
  const int run = gemm.direct_run(tile.columns), shared_bytes = patch_shared_bytes(gemm, tile);
  gemm.write_output(writer, tile.columns, has_ragged_patches(gemm, tile), run);
  write_plane_window(writer, window, x.shape, gemm.task.output.shape);
  writer.size_method("images", x.shape[0]);
  writer.constant("kDilationY", window[0].dilation);
  writer.constant("kDilationX", window[1].dilation);
  writer.constant("kBands", tile.bands);
  writer.constant("kParts", patch_parts(gemm, tile));
  writer.constant("kGroupWidth", tile.group_width);
  if (tile.group_width > 0) write_halo_input(writer, x, 32 * planes.slices);
  writer.constant("kSlots", tile.slots);
  writer.constant("kDepthSlices", planes.slices);
  writer.constant("kRowBytes", planes.row_bytes);
  writer.constant("kPlaneHeight", planes.height);
  writer.constant("kPlaneWidth", planes.width);
  writer.constant("kSharedBytes", shared_bytes);
  writer.direction();
  writer.lookahead();
  writer.method("const TensorMap& input()",
                format("return {};",
                       operand_map(writer, x, patch_map(x, window, planes.height, planes.width, planes.row_bytes))));
  write_patch_weights(writer, gemm, tile, run);
  return {.grid = {patch_count(gemm, tile), patch_parts(gemm, tile), 1},
          .threads = 128 * tile.groups,
          .shared_bytes = shared_bytes,
          .persistent = true};
}

std::vector<PatchTile> patch_tiles(const Gemm& gemm, const Target& target) {
  const int64_t columns = gemm.columns.constant();
  std::vector<PatchTile> tiles;
  for (const int width : kWgmmaWidths)
    if (columns % width == 0 || (width > columns && width < 2 * columns) ||
        (width <= 64 && width % 32 == 0 && width < columns))
      add_patch_tiles(tiles, gemm, target, width, 0);
  return tiles;
}

void add_halo_wgmma(const Task& task, const Target& target, Candidates& candidates) {
  if (!target.has_wgmma) return;
  // An instruction of 16 columns takes nearly as long as one of 32.
  if (const std::optional<int64_t> width = merged_group_width(task, target, 32, 96))
    return add_grouped_patches(task, *width, target, candidates);
  const std::optional<Gemm> gemm = Gemm::of(task, target);
  if (gemm && suits_patches(*gemm, target))
    offer_patches(*gemm, patch_tiles(*gemm, target), nullptr, target, candidates);
}

}  // namespace tenon
