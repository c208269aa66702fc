#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/attention/attention.h"
#include "kernels/codegen/tma_ring.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

struct HeadTile {
  int groups, keys, slots;

  int queries() const { return 64 * groups; }
};

constexpr HeadTile kHeadTiles[] = {{1, 64, 2},  {1, 64, 4},  {2, 64, 2},  {2, 64, 4}, {1, 112, 2},
                                   {2, 112, 2}, {1, 128, 2}, {2, 128, 2}, {1, 208, 2}};

MatrixView lines_of(const View& view) { return {view, {0, 1}, {2}, 3}; }
int slabs_of(const View& view) { return static_cast<int>(ceil_div(view.shape[3].constant(), int64_t{64})); }

int head_shared_bytes(const Task& task, const HeadTile& tile) {
  const int depth = slabs_of(task.inputs[0]), values = slabs_of(task.inputs[2]);
  return 128 * (depth * tile.queries() + tile.slots * (depth + values) * tile.keys) + kBarrierBytes;
}

/// The blocks that a multiprocessor has registers and shared memory for.
int resident_heads(const Task& task, const HeadTile& tile, const Target& target) {
  const int registers =
      32 * slabs_of(task.inputs[2]) + tile.keys * 3 / 4 + (task.gives_log_sums || task.spans ? 46 : 38);
  int resident = 65536 / (128 * tile.groups * static_cast<int>(round_up(registers, 8)));
  while (resident > 0 && head_shared_bytes(task, tile) > shared_bytes_for_one(resident, target)) --resident;
  return registers > 232 ? 0 : resident;
}

Launch generate_attention_wgmma(const Task& task, const HeadTile& tile, int resident) {
  const Shape& shape = task.output.shape;
  KernelWriter writer("attention_wgmma", task);
  write_flash_attention(writer, task, tile.keys);
  writer.direction();
  writer.constant("kSlots", tile.slots);
  writer.constant("kSharedBytes", head_shared_bytes(task, tile));
  std::vector<std::string> maps;
  for (int i = 0; i < 3; ++i) {
    const MatrixView lines = lines_of(task.inputs[i]);
    maps.push_back(writer.tensor_map(lines.view, tiled_map(lines, i == 0 ? tile.queries() : tile.keys, 128)));
    writer.method(format("void load_{}(u32 to, u32 barrier, Index head, Index row, int column)", "qkv"[i]),
                  format("load_box(to, {}, barrier, {});", maps.back(),
                         tiled_coordinates(writer, lines, head_of_input(task, i), "row", "column")));
  }
  write_prefetch(writer, maps);
  return writer.finish({.grid = {shape[0] * shape[1] * ceil_div(shape[2], Dim(tile.queries())), 1, 1},
                        .threads = 128 * tile.groups,
                        .shared_bytes = head_shared_bytes(task, tile)},
                       resident);
}

}  // namespace

void add_attention_wgmma(const Task& task, const Target& target, Candidates& candidates) {
  const auto is_copyable = [](const View& view) { return is_mappable(lines_of(view)); };
  if (!target.has_wgmma || !target.has_tma || !suits_flash_attention(task, target) ||
      !std::ranges::all_of(std::span(task.inputs).first(3), is_copyable))
    return;
  const std::vector<int64_t> shape = typical(task.output.shape);
  const Dim& key_count = task.inputs[1].shape[2];
  for (HeadTile tile : kHeadTiles) {
    tile.slots = static_cast<int>(std::min<int64_t>(ceil_div(key_count.max(), int64_t{tile.keys}), tile.slots));
    const int resident = resident_heads(task, tile, target);
    const std::string details = format("{}x{} stages {}", tile.queries(), tile.keys, tile.slots);
    if (resident == 0) continue;
    const auto keys = static_cast<double>(round_up(key_count.typical(), tile.keys));
    const double line_bytes = 128.0 * (slabs_of(task.inputs[0]) + slabs_of(task.inputs[2]));
    const TileWork work = {
        .blocks = static_cast<double>(shape[0] * shape[1] * ceil_div(shape[2], int64_t{tile.queries()})),
        .resident = resident,
        .multiply_cycles = keys * tile.groups * (2 + line_bytes / 64),
        .loaded_bytes = keys * line_bytes,
        .bytes_in_flight = line_bytes * tile.keys * tile.slots,
        .unhidden_cycles = 1000 + keys * (3 + 200.0 / tile.keys)};
    candidates.emplace_back("wgmma", details, estimate_us(task, target, work),
                            [&task, tile, resident] { return generate_attention_wgmma(task, tile, resident); });
  }
}

}  // namespace tenon
