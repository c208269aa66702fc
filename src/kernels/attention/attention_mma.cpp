#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/attention/attention.h"
#include "kernels/codegen/access.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

struct AttentionTile {
  int warps, bands, keys, slots;

  int queries() const { return 16 * warps * bands; }
};

constexpr AttentionTile kAttentionTiles[] = {{4, 2, 64, 2}, {4, 1, 64, 2},  {8, 1, 64, 3},  {7, 1, 64, 3},
                                             {7, 2, 64, 3}, {8, 2, 64, 3},  {4, 2, 32, 3},  {4, 1, 64, 5},
                                             {2, 1, 64, 5}, {4, 1, 128, 2}, {2, 1, 128, 3}, {4, 1, 32, 2}};
/// For lines of over 256 bytes, and for float32.
constexpr AttentionTile kLongLineTiles[] = {{4, 2, 32, 2}, {7, 2, 32, 2}, {8, 2, 32, 2}, {4, 2, 64, 2}, {8, 1, 32, 2},
                                            {7, 1, 32, 2}, {4, 1, 64, 2}, {4, 1, 32, 2}, {4, 1, 16, 2}, {2, 1, 16, 2}};

/// A block sums so many of the values' columns. Those of a larger head work out the same scores.
int64_t columns_in_block(const Task& task) { return std::min<int64_t>(task.inputs[2].shape[3].constant(), 128); }

int64_t key_bytes(const Task& task) {
  return round_up(task.inputs[0].shape[3].constant() * size_of(task.inputs[0].dtype), 32);
}
int64_t value_bytes(const Task& task) { return round_up(columns_in_block(task), 16) * size_of(task.inputs[0].dtype); }

int attention_shared_bytes(const Task& task, const AttentionTile& tile) {
  return static_cast<int>((tile.queries() + tile.slots * tile.keys) * (key_bytes(task) + 16) +
                          tile.slots * tile.keys * (value_bytes(task) + 16));
}

Shape attention_grid(const Task& task, const AttentionTile& tile) {
  const Shape shape = shape_without_log_sums(task);
  return {shape[0] * shape[1] * ceil_div(shape[2], Dim(tile.queries())),
          ceil_div(shape[3], Dim(columns_in_block(task)))};
}

Launch generate_attention_mma(const Group& group, const AttentionTile& tile) {
  const Task& task = group.tasks.back();
  KernelWriter writer("attention_mma", group);
  write_flash_attention(writer, group, tile.keys, columns_in_block(task));
  const Shape grid = attention_grid(task, tile);
  writer.direction();
  writer.constant("kSlots", tile.slots);
  writer.constant("kBands", tile.bands);
  writer.constant("kSplitsColumns", grid[1] != 1);
  writer.constant("kSharedBytes", attention_shared_bytes(task, tile));
  for (int i = 0; i < 3; ++i) {
    const View& view = task.inputs[i];
    writer.method(
        format("const Operand* {}(Index head)", "qkv"[i]),
        format("return {} + {};", writer.pointer(view), offset_code(writer, view, {{head_of_input(task, i), {0, 1}}})));
    writer.size_method(format("{}_stride", "qkv"[i]), is_one(view.shape[2]) ? 0 : view.strides[2]);
  }
  // Left to itself, ptxas spills for the sake of more resident blocks.
  return writer.finish(
      {.grid = {grid[0], grid[1], 1}, .threads = 32 * tile.warps, .shared_bytes = attention_shared_bytes(task, tile)},
      1);
}

}  // namespace

void add_attention_mma(const Group& group, const Target& target, Candidates& candidates) {
  if (!suits_flash_attention(group, target)) return;
  const Task& task = group.tasks.back();
  const Dim key_total = key_count(task);
  const double keys = static_cast<double>(round_up(key_total.typical(), 16));
  const double line = static_cast<double>(key_bytes(task) + value_bytes(task)) / 2;
  const bool has_long_lines = key_bytes(task) > 256 || task.inputs[0].dtype == DType::kF32;
  for (AttentionTile tile : has_long_lines ? std::span<const AttentionTile>(kLongLineTiles) : kAttentionTiles) {
    tile.slots =
        static_cast<int>(std::clamp<int64_t>(ceil_div(key_total.max(), int64_t{tile.keys}) + 1, 2, tile.slots));
    const int64_t held_queries = key_bytes(task) > 256 ? 8 : key_bytes(task) / 8;
    const int64_t registers = tile.bands * (held_queries + round_up(columns_in_block(task), 16) / 2 + tile.keys / 2) +
                              mask_registers(group, tile.keys);
    const std::string details = format("{}x{} warps {} stages {}", tile.queries(), tile.keys, tile.warps, tile.slots);
    if (registers > 176 || attention_shared_bytes(task, tile) > target.shared_bytes) continue;
    const double scores = keys * tile.queries();
    const TileWork work = {
        .blocks = static_cast<double>(product(attention_grid(task, tile)).typical()),
        .resident = static_cast<int>(std::max<int64_t>(1, 2048 / (tile.warps * (registers + 64)))),
        .multiply_cycles = scores * (line / target.products_per_cycle + 0.08 / tile.bands + mask_cycles(group)),
        .loaded_bytes = 2 * keys * line,
        .bytes_in_flight = 2 * line * tile.keys * (tile.slots - 1),
        .unhidden_cycles = 1000 + keys * 8 * tile.bands};
    candidates.emplace_back("flash", details, estimate_us(group, target, work),
                            [&group, tile] { return generate_attention_mma(group, tile); });
  }
}

}  // namespace tenon
