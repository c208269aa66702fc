#include "kernels/product/gemm_wgmma.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

constexpr WgmmaTile kWgmmaTiles[] = {
    {128, 256, 2, 1},      {256, 128, 2, 1},      {128, 192, 2, 1},      {128, 128, 2, 1},       {128, 128, 2, 2},
    {128, 128, 1, 2},      {256, 96, 2, 1},       {128, 96, 2, 2},       {128, 64, 2, 2},        {128, 64, 1, 3},
    {64, 96, 1, 2},        {64, 64, 1, 2},        {64, 64, 1, 4},        {256, 32, 2, 2},        {128, 32, 1, 3},
    {64, 32, 1, 2},        {128, 144, 2, 1},      {64, 144, 1, 2},       {256, 80, 2, 1},        {128, 80, 2, 2},
    {64, 80, 1, 3},        {128, 48, 2, 2},       {64, 48, 1, 3},        {128, 128, 2, 1, true}, {64, 256, 2, 1, true},
    {128, 96, 2, 1, true}, {256, 64, 2, 1, true}, {128, 64, 2, 1, true}, {64, 128, 2, 1, true},  {128, 64, 2, 1},
    {64, 96, 1, 1},        {64, 64, 1, 1},        {128, 96, 2, 1},       {192, 192, 3, 1},       {192, 128, 3, 1},
    {192, 96, 3, 1},       {192, 64, 2, 1, true}};

bool output_can_be_staged(const Gemm& gemm) {
  const View& y = gemm.task.output;
  // The slabs take one side input; with several more to load, the threads' own path needs fewer registers.
  return !gemm.interleaves() && (computed_type(y.dtype) == DType::kF32 || is_8_bit_number(y.dtype)) &&
         elementwise_sides(gemm.task).size() <= 2 && !(gemm.conv && gemm.conv->groups > 1) &&
         gemm.columns.is_multiple_of(16 / size_of(y.dtype)) && is_mappable(like_output(gemm, y));
}

/// A side input that can share the output's slabs. It is read after the wait, like any activation.
std::optional<int> staged_side(const Gemm& gemm) {
  const View& y = gemm.task.output;
  if (gemm.task.partners) return std::nullopt;
  for (const int side : elementwise_sides(gemm.task)) {
    const View& view = gemm.task.sides[side];
    if (size_of(view.dtype) == size_of(y.dtype) && view.dtype != DType::kBool && view.shape == y.shape &&
        is_mappable(like_output(gemm, view)))
      return side;
  }
  return std::nullopt;
}

int slot_bytes(const WgmmaTile& tile, const Blocking& blocking) {
  return (tile.rows + tile.columns) * blocking.row_bytes * blocking.per_step;
}

/// The most that the other blocks of a cluster send to one.
int gathered_sums(const WgmmaTile& tile) {
  return ceil_div(4 * tile.consumers, tile.split) * (tile.split - 1) * 32 * tile.sums_per_thread();
}

int bytes_beside_ring(const Gemm& gemm, const WgmmaTile& tile) {
  const int slabs =
      tile.staged ? tile.consumers * tile.group_rows() * tile.columns * size_of(gemm.task.output.dtype) : 0;
  return slabs + gathered_sums(tile) * 4 + kBarrierBytes + tile.own_bytes;
}

void write_slab_copies(KernelWriter& writer, const Gemm& gemm, const WgmmaTile& tile, std::optional<int> side,
                       std::vector<std::string>& maps) {
  const auto box_of = [&](const View& view) {
    const MatrixView matrix = like_output(gemm, view);
    maps.push_back(writer.tensor_map(view, tiled_map(matrix, tile.group_rows(), 128)));
    return tiled_coordinates(writer, matrix, "at.batch", "at.row", "at.column");
  };
  if (writer.is_in_memory(gemm.task.output)) {
    const std::string box = box_of(gemm.task.output);
    writer.method("void store_slab(u32 from, const At& at)", format("store_box({}, from, {});", maps.back(), box));
  }
  if (!side) return;
  const std::string box = box_of(gemm.task.sides[*side]);
  writer.method("void load_side(u32 to, u32 barrier, const At& at)",
                format("load_box(to, {}, barrier, {});", maps.back(), box));
}

bool suits(const Gemm& gemm, const WgmmaTile& tile, const Target& target) {
  if (gemm.turned_b && tile.columns % 64 != 0) return false;
  // Tiles that are no multiple of 32 wide have short runs, and pay only where they fit exactly.
  if (tile.columns % 32 != 0 && (!gemm.columns.is_multiple_of(tile.columns) || gemm.columns.is_multiple_of(64)))
    return false;
  // Tables of angles take registers that only a block with the multiprocessor to itself, or with few sums, has.
  if (gemm.task.partners && !gemm.task.sides.empty() && tile.consumers * tile.resident > 2) return false;
  // An epilogue with many side inputs needs registers of its own.
  if (elementwise_sides(gemm.task).size() > 2 && (tile.sums_per_thread() > 64 || tile.consumers * tile.resident > 2))
    return false;
  // This height is for where the others would leave much of the last wave idle.
  const auto waves = [&](int rows) {
    return std::ceil(gemm.typical_tiles(rows, tile.columns) / target.multiprocessors);
  };
  if (tile.rows == 192 && 192 * waves(192) >= 0.95 * 128 * waves(128)) return false;
  return !tile.takes_turns || gemm.typical_tiles(tile.rows, tile.columns) > target.multiprocessors;
}

bool reads_sides_early(const Gemm& gemm, const WgmmaTile& tile) {
  const bool has_room_for_tables = gemm.task.partners && tile.resident == 1 && tile.sums_per_thread() <= 64;
  const int most = has_room_for_tables ? 64 : tile.consumers * tile.resident > 2 ? 16 : 32;
  return !tile.staged && gemm.side_registers(tile.sums_per_thread()) <= most;
}

/// The blocks, and the places that they leave idle: a cluster lies within one group of 16 or so multiprocessors.
double places_taken(const Gemm& gemm, const WgmmaTile& tile) {
  return gemm.typical_tiles(tile.rows, tile.columns) * tile.split * (tile.split > 2 ? 1.1 : 1);
}

/// The tile on its own, and in each kind of cluster that may pay.
std::vector<WgmmaTile> clusters_of(const Gemm& gemm, const WgmmaTile& tile, const Blocking& blocking,
                                   const Target& target) {
  const double tiles = gemm.typical_tiles(tile.rows, tile.columns);
  std::vector<WgmmaTile> forms = {tile};
  if (!target.has_clusters) return forms;
  if (gemm.constant_b && is_one(gemm.batches) && tile.resident == 1 && tile.rows >= 128 &&
      tile.rows * tile.columns >= (tile.takes_turns ? 128 * 128 : 128 * 192) && blocking.steps.typical() >= 6 &&
      tiles > 0.75 * target.multiprocessors) {
    // Sharing the larger operand saves more, unless that takes a row of tiles for nothing.
    const bool is_even = ceil_div(gemm.rows.typical(), int64_t{tile.rows}) % 2 == 0;
    const bool fits_beside = !needs_im2col(gemm) && ceil_div(gemm.columns.constant(), int64_t{tile.columns}) % 2 == 0;
    forms.emplace_back(tile).pairing =
        fits_beside && (tile.rows >= tile.columns || !is_even) ? Pairing::kSideBySide : Pairing::kOneAbove;
  }
  for (const int split : {2, 3, 4, 6, 8})
    if (!tile.takes_turns && tile.sums_per_thread() <= 64 && tile.resident <= 2 && tile.consumers <= 2 &&
        blocking.steps.min() >= 2 * split && tiles * split <= 2 * target.multiprocessors)
      forms.emplace_back(tile).split = split;
  return forms;
}

int slots_for(const Gemm& gemm, const WgmmaTile& tile, const Blocking& blocking, const Target& target) {
  const int room = shared_bytes_for_one(tile.resident, target) - bytes_beside_ring(gemm, tile);
  const double rounds =
      std::ceil(gemm.typical_tiles(tile.rows, tile.columns) / (target.multiprocessors * tile.resident));
  const double useful = std::clamp(rounds * std::ceil(static_cast<double>(blocking.steps.max()) / tile.split), 2.0,
                                   tile.is_lone() ? 12.0 : 8.0);
  return std::min(room / slot_bytes(tile, blocking), static_cast<int>(useful));
}

}  // namespace

std::string WgmmaTile::details() const {
  return format("{}x{} consumers {} stages {} resident {}{}{}{}", rows, columns, consumers, slots, resident,
                pairing == Pairing::kSideBySide ? " beside" : "", split > 1 ? format(" split {}", split) : "",
                staged ? " staged" : "");
}

int wgmma_run(const Gemm& gemm, const WgmmaTile& tile) {
  // Through slabs, 32 bytes a thread keep two rows' vectors in different banks; to global memory, 16 fill sectors.
  const int direct_run = gemm.direct_run(tile.columns);
  return !gemm.constant_b ? 2 : tile.staged ? 2 * direct_run : direct_run;
}

Step write_gemm_wgmma(KernelWriter& writer, const Gemm& gemm, const WgmmaTile& tile) {
  const Blocking blocking = blocking_of(gemm);
  const int run = wgmma_run(gemm, tile);
  const std::optional<int> side = tile.staged ? staged_side(gemm) : std::nullopt;
  const int shared_bytes = bytes_beside_ring(gemm, tile) + tile.slots * slot_bytes(tile, blocking);

  const bool is_above = tile.pairing == Pairing::kOneAbove;
  gemm.write_output(writer, tile.columns, !gemm.rows.is_multiple_of(tile.rows * (is_above ? 2 : 1)), run, side);
  const Dim tiles = gemm.write_tiles(writer, tile.rows, tile.columns, is_above);
  const bool hands_over = tile.sums_per_thread() >= 96;
  const int threads = write_ring(writer, blocking,
                                 {tile.consumers, tile.resident, hands_over, tile.slots, tile.split,
                                  tile.columns * blocking.row_bytes, shared_bytes, tile.takes_turns, tile.is_paired()});
  writer.constant("kStores", writer.is_in_memory(gemm.task.output));
  writer.constant("kStaged", tile.staged);
  writer.constant("kStagedSide", side.has_value());
  writer.constant("kEarlySides", reads_sides_early(gemm, tile));
  std::vector<std::string> maps = {
      write_b_loader(writer, gemm, tile.columns, blocking, run, is_above),
      write_a_loader(writer, gemm, tile.rows, blocking, tile.pairing == Pairing::kSideBySide)};
  if (tile.staged) write_slab_copies(writer, gemm, tile, side, maps);
  write_prefetch(writer, maps);
  return {.grid = {tiles * tile.split, 1, 1},
          .threads = threads,
          .cluster = tile.is_paired() ? 2 : tile.split,
          .shared_bytes = shared_bytes,
          .persistent = tile.split == 1};
}

TileWork wgmma_work(const Gemm& gemm, const WgmmaTile& tile) {
  const Blocking blocking = blocking_of(gemm);
  const double steps = std::ceil(static_cast<double>(blocking.steps.typical()) / tile.split);
  const double slices = steps * blocking.per_step * blocking.row_bytes / 32;
  // An instruction reads 64 rows of A and all of B from shared memory, 128 bytes a cycle.
  const double instruction_cycles = std::max(tile.columns / 2.0, (64 + tile.columns) / 4.0);
  const double outputs = tile.rows * tile.columns;
  const double epilogue_cycles =
      tile.staged ? 210 + 0.035 * outputs : 60 + (gemm.task.sides.empty() ? 0.02 : 0.065) * outputs;
  // Tables of angles have no slabs, so an epilogue that has not read them ahead waits for each piece's.
  const bool waits_for_tables = gemm.task.partners && !gemm.task.sides.empty() && !reads_sides_early(gemm, tile);
  const double gather_cycles = tile.split == 1 ? 0 : 800 + 0.2 * gathered_sums(tile);
  return {.blocks = places_taken(gemm, tile),
          .resident = tile.resident,
          .multiply_cycles = slices * tile.rows / 64 * instruction_cycles,
          .loaded_bytes = steps * slot_bytes(tile, blocking),
          .bytes_in_flight = (tile.slots - (steps > 4 ? 1.4 : 1.0)) * slot_bytes(tile, blocking),
          .unhidden_cycles = 27 * steps + epilogue_cycles + (waits_for_tables ? 0.1 * outputs : 0) + gather_cycles,
          .takes_turns = tile.takes_turns,
          .lines = steps * slot_bytes(tile, blocking) / blocking.row_bytes};
}

std::vector<WgmmaTile> wgmma_tiles(const Gemm& gemm, const Target& target,
                                   const std::function<int(const WgmmaTile&)>& own_bytes) {
  if (!suits_wgmma(gemm, target) || !operands_are_mappable(gemm)) return {};
  const Blocking blocking = blocking_of(gemm);
  if (blocking.elements == 0) return {};
  const bool may_be_staged = output_can_be_staged(gemm);

  std::vector<WgmmaTile> tiles;
  for (const WgmmaTile& shape : kWgmmaTiles) {
    if (!suits(gemm, shape, target)) continue;
    for (WgmmaTile tile : clusters_of(gemm, shape, blocking, target))
      for (const bool staged : {false, true}) {
        if (staged && (!may_be_staged || tile.split > 1 || tile.columns * size_of(gemm.task.output.dtype) % 128 != 0))
          continue;
        // Four warpgroups of 64 sums have no registers left to tell the columns past the edge from those that overflow,
        // nor for both a zero point's terms and a side input.
        if (staged && tile.consumers * tile.resident >= 4 && tile.sums_per_thread() >= 64 &&
            (!gemm.columns.is_multiple_of(tile.columns) || (gemm.operand == DType::kU8 && staged_side(gemm))))
          continue;
        tile.staged = staged;
        tile.own_bytes = own_bytes(tile);
        tile.slots = slots_for(gemm, tile, blocking, target);
        if (tile.slots < 2) continue;
        if (tile.is_lone() && (places_taken(gemm, tile) > target.multiprocessors ||
                               tile.slots * slot_bytes(tile, blocking) <= shared_bytes_for_one(2, target)))
          continue;
        tiles.push_back(tile);
      }
  }
  return tiles;
}

void add_gemm_wgmma(const Task& task, const Target& target, Candidates& candidates) {
  const std::optional<Gemm> gemm = Gemm::of(task, target);
  if (!gemm) return;
  for (const WgmmaTile& tile : wgmma_tiles(*gemm, target, [](const WgmmaTile&) { return 0; }))
    candidates.emplace_back(tile.method(), tile.details(), estimate_us(task, target, wgmma_work(*gemm, tile)),
                            [gemm = *gemm, tile] {
                              KernelWriter writer("gemm_wgmma", gemm.task);
                              return writer.finish(write_gemm_wgmma(writer, gemm, tile), tile.resident);
                            });
}

}  // namespace tenon
