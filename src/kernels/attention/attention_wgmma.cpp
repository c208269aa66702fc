#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/attention/attention.h"
#include "kernels/codegen/tma_ring.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

struct HeadTile {
  int groups, keys, slots = 0;

  int queries() const { return 64 * groups; }
};

constexpr HeadTile kHeadTiles[] = {{1, 64, 2},  {1, 64, 4},  {2, 64, 2},  {2, 64, 4}, {1, 112, 2},
                                   {2, 112, 2}, {1, 128, 2}, {2, 128, 2}, {1, 208, 2}};

/// For attention_ring.cuh, whose ring takes all the shared memory that there is.
constexpr HeadTile kRingTiles[] = {{3, 128}, {2, 128}, {2, 192}, {3, 96}, {3, 112},
                                   {2, 208}, {4, 64},  {3, 64},  {2, 64}};

MatrixView lines_of(const View& view) { return {view, {0, 1}, {2}, 3}; }
int slabs_of(const View& view) { return static_cast<int>(ceil_div(view.shape[3].constant(), int64_t{64})); }

Dim head_blocks(const Task& task, const HeadTile& tile) {
  const Shape& shape = task.output.shape;
  return shape[0] * shape[1] * ceil_div(shape[2], Dim(tile.queries()));
}

int head_shared_bytes(const Task& task, const HeadTile& tile) {
  const int depth = slabs_of(task.inputs[0]), values = slabs_of(task.inputs[2]);
  return 128 * (depth * tile.queries() + tile.slots * (depth + values) * tile.keys) + kBarrierBytes;
}

int head_registers(const Group& group, const HeadTile& tile) {
  const Task& task = group.tasks.back();
  const int sums = task.inputs[2].shape[3].constant() <= 32 ? 16 : 32 * slabs_of(task.inputs[2]);
  return sums + tile.keys * 3 / 4 + (group.is_lone() ? 0 : mask_registers(group, tile.keys));
}

/// The blocks that a multiprocessor has registers and shared memory for.
int resident_heads(const Group& group, const HeadTile& tile, const Target& target) {
  const Task& task = group.tasks.back();
  const int registers = head_registers(group, tile) + (task.gives_log_sums || task.spans ? 46 : 38);
  int resident = 65536 / (128 * tile.groups * static_cast<int>(round_up(registers, 8)));
  while (resident > 0 && head_shared_bytes(task, tile) > shared_bytes_for_one(resident, target)) --resident;
  return registers > 232 ? 0 : resident;
}

void write_head_copies(KernelWriter& writer, const Group& group, const HeadTile& tile, int shared_bytes) {
  const Task& task = group.tasks.back();
  write_flash_attention(writer, group, tile.keys, task.inputs[2].shape[3].constant());
  writer.direction();
  writer.constant("kSlots", tile.slots);
  writer.constant("kSharedBytes", shared_bytes);
  std::vector<std::string> maps;
  for (int i = 0; i < 3; ++i) {
    const MatrixView lines = lines_of(task.inputs[i]);
    maps.push_back(writer.tensor_map(lines.view, tiled_map(lines, i == 0 ? tile.queries() : tile.keys, 128)));
    writer.method(format("void load_{}(u32 to, u32 barrier, Index head, Index row, int column)", "qkv"[i]),
                  format("load_box(to, {}, barrier, {});", maps.back(),
                         tiled_coordinates(writer, lines, head_of_input(task, i), "row", "column")));
  }
  write_prefetch(writer, maps);
}

Launch generate_attention_wgmma(const Group& group, const HeadTile& tile, int resident) {
  const Task& task = group.tasks.back();
  KernelWriter writer("attention_wgmma", group);
  write_head_copies(writer, group, tile, head_shared_bytes(task, tile));
  return writer.finish({.grid = {head_blocks(task, tile), 1, 1},
                        .threads = 128 * tile.groups,
                        .shared_bytes = head_shared_bytes(task, tile)},
                       resident);
}

int producer_registers(const HeadTile& tile) { return tile.groups == 2 ? 40 : 32; }
int consumer_registers(const HeadTile& tile) {
  const int at_launch = 65536 / (128 * (tile.groups + 1)) / 8 * 8;
  return (at_launch * (tile.groups + 1) - producer_registers(tile)) / tile.groups / 8 * 8;
}

Launch generate_attention_ring(const Group& group, const HeadTile& tile, int shared_bytes) {
  const Task& task = group.tasks.back();
  KernelWriter writer("attention_ring", group);
  write_head_copies(writer, group, tile, shared_bytes);
  writer.constant("kConsumers", tile.groups);
  // On an H200, a fixed order saves 9 % of a long row of tiles, and costs 12 % of a single one.
  writer.constant("kTakesTurns", key_count(task).typical() > 2 * tile.keys);
  writer.constant("kProducerRegisters", producer_registers(tile));
  writer.constant("kConsumerRegisters", consumer_registers(tile));
  writer.size_method("blocks", head_blocks(task, tile));
  return writer.finish({.grid = {head_blocks(task, tile), 1, 1},
                        .threads = 128 * (tile.groups + 1),
                        .shared_bytes = shared_bytes,
                        .persistent = true},
                       1);
}

bool suits_hopper(const Group& group, const Target& target) {
  const Task& task = group.tasks.back();
  const auto is_copyable = [](const View& view) { return size_of(view.dtype) == 2 && is_mappable(lines_of(view)); };
  return target.has_wgmma && target.has_tma && suits_flash_attention(group, target) && has_fixed_heads(task, 128) &&
         std::ranges::all_of(std::span(task.inputs).first(3), is_copyable);
}

TileWork head_work(const Group& group, const HeadTile& tile, int resident) {
  const Task& task = group.tasks.back();
  const auto keys = static_cast<double>(round_up(key_count(task).typical(), tile.keys));
  const double line_bytes = 128.0 * (slabs_of(task.inputs[0]) + slabs_of(task.inputs[2]));
  return {.blocks = static_cast<double>(head_blocks(task, tile).typical()),
          .resident = resident,
          .multiply_cycles = keys * tile.groups * (2 + line_bytes / 64 + 64 * mask_cycles(group)),
          .loaded_bytes = keys * line_bytes,
          .bytes_in_flight = line_bytes * tile.keys * tile.slots,
          .unhidden_cycles = 1000 + keys * (3 + 200.0 / tile.keys)};
}

}  // namespace

void add_attention_wgmma(const Group& group, const Target& target, Candidates& candidates) {
  if (!suits_hopper(group, target)) return;
  for (HeadTile tile : kHeadTiles) {
    const int64_t tiles = ceil_div(key_count(group.tasks.back()).max(), int64_t{tile.keys});
    tile.slots = static_cast<int>(std::min<int64_t>(tiles, tile.slots));
    const int resident = resident_heads(group, tile, target);
    if (resident == 0) continue;
    candidates.emplace_back("wgmma", format("{}x{} stages {}", tile.queries(), tile.keys, tile.slots),
                            estimate_us(group, target, head_work(group, tile, resident)),
                            [&group, tile, resident] { return generate_attention_wgmma(group, tile, resident); });
  }
}

void add_attention_ring(const Group& group, const Target& target, Candidates& candidates) {
  const Task& task = group.tasks.back();
  if (!suits_hopper(group, target) || task.gives_log_sums) return;
  const int depth = slabs_of(task.inputs[0]), slabs = std::max(depth, slabs_of(task.inputs[2]));
  for (HeadTile tile : kRingTiles) {
    const int beside_ring = 2 * 128 * depth * tile.queries() + kBarrierBytes, slot_bytes = 128 * slabs * tile.keys;
    tile.slots = std::min((target.shared_bytes - beside_ring) / slot_bytes, 12);
    const int registers = head_registers(group, tile) + (task.mask || !task.sides.empty() ? 44 : 32);
    if (tile.slots < 4 || registers > consumer_registers(tile)) continue;
    TileWork work = head_work(group, tile, 1);
    work.unhidden_cycles = 1200 + 0.1 * work.multiply_cycles * 128 / tile.keys;
    const int shared_bytes = beside_ring + tile.slots * slot_bytes;
    // Two warpgroups leave the tensor cores idle 15 % longer than three do, on an H200.
    if (tile.groups == 2) work.multiply_cycles *= 1.15;
    candidates.emplace_back(
        "ring", format("{}x{} stages {}", tile.queries(), tile.keys, tile.slots), estimate_us(group, target, work),
        [&group, tile, shared_bytes] { return generate_attention_ring(group, tile, shared_bytes); });
  }
}

}  // namespace tenon
