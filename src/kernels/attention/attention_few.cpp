#include <algorithm>
#include <bit>
#include <cmath>

#include "base/arithmetic.h"
#include "kernels/attention/attention.h"
#include "kernels/codegen/access.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

constexpr int kMostKeyPieces = 16, kLargestCluster = 8, kFewestKeysInPiece = 64;

struct FewTile {
  int rows, pieces, threads;
};

/// How a team of threads shares one key and one value.
struct KeyTeam {
  int key_lanes, value_lanes, size, key_chunks, value_chunks;

  explicit KeyTeam(const Task& task)
      : key_lanes(lanes_within(task.inputs[0].shape[3], 8)), value_lanes(lanes_within(task.inputs[2].shape[3], 8)) {
    const int64_t keys = task.inputs[0].shape[3].constant() / key_lanes;
    const int64_t values = task.inputs[2].shape[3].constant() / value_lanes;
    size = static_cast<int>(std::min<uint64_t>(std::bit_ceil<uint64_t>(std::max(keys, values)), 32));
    key_chunks = static_cast<int>(ceil_div(keys, int64_t{size}));
    value_chunks = static_cast<int>(ceil_div(values, int64_t{size}));
  }
  int registers() const { return key_lanes * key_chunks + value_lanes * value_chunks; }
  int keys_together() const { return registers() > 16 ? 2 : 4; }
};

/// Only Hopper's clusters have been measured.
bool meets_in_cluster(const Target& target) { return target.has_clusters && target.has_wgmma; }

int64_t sharers_of(const Task& task) {
  const Dim &all = task.output.shape[1], &own = task.inputs[1].shape[1];
  return all == own ? 1 : all.constant() / own.constant();
}

Dim rows_of_key_head(const Task& task) { return task.output.shape[2] * sharers_of(task); }
Dim key_heads(const Task& task) { return task.output.shape[0] * task.inputs[1].shape[1]; }
Dim row_groups(const Task& task, int rows) { return key_heads(task) * ceil_div(rows_of_key_head(task), Dim(rows)); }

/// A row's sums over some keys, and then its largest score and the total of its weights.
int64_t part_floats(const Task& task) { return task.inputs[2].shape[3].constant() + 2; }

int few_shared_bytes(const Task& task, const FewTile& tile) {
  const int parts = tile.threads / 32 + (task.scratch ? 0 : tile.pieces);
  return static_cast<int>(4 * part_floats(task) * tile.rows * parts);
}

Launch generate_attention_few(const Task& task, const FewTile& tile) {
  const KeyTeam team(task);
  const bool in_cluster = tile.pieces > 1 && !task.scratch;
  KernelWriter writer(in_cluster ? "attention_few_cluster" : "attention_few", task);
  write_attention(writer, {{task}}, 1, 1);
  write_operand_loaders(writer, task, team.key_lanes, team.value_lanes);
  writer.constant("kDepth", task.inputs[0].shape[3].constant());
  writer.constant("kColumns", task.inputs[2].shape[3].constant());
  writer.constant("kKeyLanes", team.key_lanes);
  writer.constant("kValueLanes", team.value_lanes);
  writer.constant("kTeam", team.size);
  writer.constant("kTogether", team.keys_together());
  writer.constant("kRows", tile.rows);
  writer.constant("kPieces", tile.pieces);
  writer.constant("kSharers", sharers_of(task));
  for (int i = 0; task.past && i < 2; ++i) {
    const View& cache = task.inputs[*task.past + i];
    const AxisGroups groups = {{head_of_input(task, 1), {0, 1}}, {"row", {2}}, {"column", {3}}};
    writer.method(format("const void* past_{}(Index head, Index row, Index column)", "kv"[i]),
                  format("return {} + {};", writer.pointer(cache), offset_code(writer, cache, groups)));
  }
  if (task.scratch) {
    const View& scratch = task.inputs[*task.scratch];
    writer.method("u32* scratch(Index row)",
                  format("return {} + row * {};", writer.pointer(scratch), writer.size(scratch.shape[1])));
  }
  return writer.finish({.grid = {row_groups(task, tile.rows) * tile.pieces, 1, 1},
                        .threads = tile.threads,
                        .cluster = in_cluster ? tile.pieces : 1,
                        .shared_bytes = few_shared_bytes(task, tile)},
                       1);
}

bool suits_few(const Task& task) {
  return task.result == DType::kF32 && !task.gives_log_sums && has_fixed_heads(task, kLargestHead);
}

double estimate_few_us(const Task& task, const FewTile& tile, const Target& target) {
  const KeyTeam team(task);
  const View& cache = task.inputs[task.past.value_or(1)];
  const double keys = std::ceil(static_cast<double>(key_count(task).typical()) / tile.pieces);
  const auto line_bytes =
      static_cast<double>((cache.shape[3] + task.output.shape[3]).constant() * size_of(cache.dtype));
  const double in_round = 1.0 * tile.threads / team.size * team.keys_together();
  const double instructions = team.registers() * (tile.rows + 1) + tile.rows * (8 + 2 * std::log2(team.size));
  return estimate_us(task, target,
                     {.blocks = static_cast<double>(row_groups(task, tile.rows).typical() * tile.pieces),
                      .resident = 512 / tile.threads,
                      .multiply_cycles = keys * team.size * instructions / 128,
                      .loaded_bytes = keys * line_bytes,
                      .bytes_in_flight = in_round * line_bytes,
                      .unhidden_cycles = 600.0 + 100 * tile.rows +
                                         (tile.pieces == 1 ? 0
                                          : task.scratch   ? 2000
                                                           : 500)});
}

}  // namespace

std::vector<Task> few_query_subtasks(Task task, const Target& target, const Allocate& allocate) {
  const Dim rows = key_heads(task) * rows_of_key_head(task);
  if (meets_in_cluster(target) || target.kernels == KernelSet::kGeneric || !suits_few(task) ||
      key_count(task).max() < 8 * kFewestKeysInPiece || rows.typical() >= 4 * target.multiprocessors)
    return {task};
  // For each row, a count of the blocks that have ended, and then their parts.
  const Shape shape = {rows, 1 + kMostKeyPieces * part_floats(task)};
  task.scratch = task.add_input(allocate(DType::kU32, shape, row_major_strides(shape)));
  return {fill_task(task.inputs[*task.scratch], 0), task};
}

void add_attention_few(const Task& task, const Target& target, Candidates& candidates) {
  // Whatever wins at the typical size would be far behind the tensor cores at a larger one.
  constexpr int64_t kMostQueriesBesideFlash = 16;
  if (!suits_few(task) ||
      (task.output.shape[2].max() > kMostQueriesBesideFlash && suits_flash_attention({{task}}, target)))
    return;
  const int most_pieces = task.scratch ? kMostKeyPieces : meets_in_cluster(target) ? kLargestCluster : 1;
  for (const int rows : {1, 2, 4})
    for (int pieces = 1; pieces <= most_pieces; pieces *= 2)
      for (const int threads : {128, 256}) {
        const FewTile tile = {rows, pieces, threads};
        const bool fills_gpu = row_groups(task, rows).typical() * pieces > 8 * target.multiprocessors;
        if (rows >= 2 * rows_of_key_head(task).max() || rows * KeyTeam(task).registers() > 64 ||
            (pieces > 1 && (fills_gpu || pieces * kFewestKeysInPiece > key_count(task).max())))
          continue;
        candidates.emplace_back("few", format("{} rows pieces {} warps {}", rows, pieces, threads / 32),
                                estimate_few_us(task, tile, target),
                                [&task, tile] { return generate_attention_few(task, tile); });
      }
}

}  // namespace tenon
