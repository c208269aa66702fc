#include <algorithm>

#include "kernels/chain/inner_norm.h"
#include "kernels/product/gemm_wgmma.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

constexpr int kMostTilesAcross = 8;

int tiles_across(const Gemm& gemm, const WgmmaTile& tile) {
  return static_cast<int>(gemm.columns.constant() / tile.columns);
}

Launch generate_normed_product(const Group& group, const Gemm& gemm, const WgmmaTile& tile, const AxisGroups& groups) {
  const Task& task = group.tasks[1];
  const int run = wgmma_run(gemm, tile);
  KernelWriter writer("normed_product", group);
  Step step = write_gemm_wgmma(writer, gemm, tile);
  step.cluster = tiles_across(gemm, tile);
  writer.constant("kAcross", step.cluster);
  writer.member("Norm", [&] {
    write_inner_norm(writer, task, {groups, std::min(run, 16 / size_of(task.output.dtype))});
    writer.type("Operand", gemm.operand);
    writer.constant("kRun", run);
    writer.constant("kRaggedRows", !gemm.rows.is_multiple_of(tile.rows));
    writer.constant("kRaggedColumns", false);
    writer.size_method("columns", gemm.columns);
  });
  return writer.finish(std::move(step), tile.resident);
}

}  // namespace

void add_normed_product(const Group& group, const Target& target, Candidates& candidates) {
  const Task& task = group.tasks[0];
  const std::optional<Gemm> gemm = target.has_clusters ? Gemm::of(task, target) : std::nullopt;
  if (!gemm || !gemm->constant_b || !is_one(gemm->batches) || task.scale || task.partners ||
      computed_type(task.output.dtype) != DType::kF32 || elementwise_sides(task).size() > 2)
    return;
  const std::optional<AxisGroups> groups = norm_groups(group, gemm->row_axes, gemm->column_axis);
  if (!groups) return;
  const auto exchange_bytes = [&](const WgmmaTile& tile) {
    return tiles_across(*gemm, tile) > 1 ? 16 + 16 * tiles_across(*gemm, tile) * tile.rows : 0;
  };
  for (const WgmmaTile& tile : wgmma_tiles(*gemm, target, exchange_bytes)) {
    // The sums of a crowded multiprocessor leave no registers for a second epilogue.
    if (tile.split > 1 || tile.takes_turns || tile.is_paired() || !gemm->columns.is_multiple_of(tile.columns) ||
        tiles_across(*gemm, tile) > kMostTilesAcross || tile.sums_per_thread() * tile.consumers * tile.resident > 256 ||
        (tile.consumers * tile.resident > 2 && tile.sums_per_thread() > 32))
      continue;
    TileWork work = wgmma_work(*gemm, tile);
    work.unhidden_cycles += (tiles_across(*gemm, tile) > 1 ? 1800 : 400) + 0.07 * tile.rows * tile.columns;
    // A cluster lies within one group of 16 or so multiprocessors, so large ones leave some idle.
    if (tiles_across(*gemm, tile) > 2) work.blocks /= 0.9;
    candidates.emplace_back(
        "normed", tile.details(), estimate_us(group, target, work),
        [&group, gemm = *gemm, tile, groups = *groups] { return generate_normed_product(group, gemm, tile, groups); });
  }
}

}  // namespace tenon
