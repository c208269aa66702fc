#include <algorithm>

#include "kernels/codegen/window.h"
#include "kernels/product/halo_wgmma.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

bool pools_squares(const Group& group) {
  const Task &first = group.tasks[0], &task = group.tasks[1];
  const Pool& pool = std::get<Pool>(task.op);
  const auto halves = [](const WindowAxis& axis) {
    return axis.size == 2 && axis.stride == 2 && axis.dilation == 1 && axis.pad_before == Dim(0) &&
           axis.pad_after == Dim(0);
  };
  const auto is_inner = [&](const View& side) { return group.is_inner(side); };
  return (pool.reduction == Reduction::kMax || (pool.reduction == Reduction::kMean && task.result == DType::kF32)) &&
         size_of(task.result) <= 4 && std::ranges::all_of(pool.window, halves) &&
         is_same_place(first.output, task.inputs[0]) && product(task.output.shape).max() > 0 &&
         std::ranges::none_of(task.sides, is_inner);
}

Launch generate_pooled_patches(const Group& group, const Gemm& gemm, const PatchTile& tile) {
  const Task& task = group.tasks[1];
  KernelWriter writer("pooled_patches", group);
  const Step step = write_patches(writer, gemm, tile);
  writer.constant("kStoresConvolution", group.stores(0));
  writer.member("Pool", [&] {
    write_epilogue(writer, task,
                   {{{"at.row", pixel_axes(4)}, {"at.column", {1}}}, gemm.lanes(gemm.direct_run(tile.columns))});
    write_reduction(writer, std::get<Pool>(task.op).reduction, task.result);
    writer.size_method("out_height", task.output.shape[2]);
    writer.size_method("out_width", task.output.shape[3]);
  });
  return writer.finish(step, 1);
}

}  // namespace

void add_pooled_patches(const Group& group, const Target& target, Candidates& candidates) {
  const std::optional<Gemm> gemm = Gemm::of(group.tasks[0], target);
  if (!gemm || !suits_patches(*gemm, target) || !pools_squares(group)) return;
  for (const PatchTile& tile : patch_tiles(*gemm, target)) {
    TileWork work = patch_work(*gemm, tile, target);
    work.unhidden_cycles += tile.bands * tile.columns;
    candidates.emplace_back("patches", tile.details(), estimate_us(group, target, work),
                            [&group, gemm = *gemm, tile] { return generate_pooled_patches(group, gemm, tile); });
  }
}

}  // namespace tenon
