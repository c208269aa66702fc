#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/product/gemm.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

constexpr int64_t kMostThinRows = 64;

struct ThinTile {
  int columns, warps, ahead;
};

Launch generate_thin(const Gemm& gemm, const ThinTile& tile) {
  const int run = gemm.direct_run(tile.columns);
  KernelWriter writer("thin_mma", gemm.task);
  gemm.write_output(writer, tile.columns, !gemm.rows.is_multiple_of(16), run);
  const Dim tiles = gemm.write_tiles(writer, 16, tile.columns);
  writer.constant("kAhead", tile.ahead);
  writer.constant("kChunks", gemm.chunks().constant());
  writer.method("const Operand* a(Index row)", format("return {} + {};", writer.pointer(gemm.a()),
                                                      offset_code(writer, gemm.a(), {{"row", gemm.row_axes}})));
  writer.method("const auto* b()", format("return {};", writer.pointer(gemm.b(writer, 1, tile.columns, run))));
  return writer.finish(
      {.grid = {tiles, 1, 1}, .threads = 32 * tile.warps, .shared_bytes = (tile.warps - 1) * 16 * tile.columns * 4}, 1);
}

}  // namespace

void add_thin_mma(const Task& task, const Target& target, Candidates& candidates) {
  const std::optional<Gemm> gemm = Gemm::of(task, target);
  if (!gemm || !gemm->constant_b || !is_one(gemm->batches) || !gemm->is_pointwise() ||
      gemm->rows.typical() > kMostThinRows || size_of(gemm->operand) > 2 || !gemm->depth.is_constant() ||
      !gemm->depth.is_multiple_of(16 / size_of(gemm->operand)))
    return;
  const int64_t steps = ceil_div(gemm->chunks().constant(), int64_t{4});
  const double rows = static_cast<double>(std::min<int64_t>(gemm->rows.typical(), 16));
  for (const int columns : {8, 16, 32}) {
    const int64_t warps = std::min<int64_t>(ceil_div(steps, int64_t{2}), columns == 32 ? 8 : 16);
    const ThinTile tile = {columns, static_cast<int>(warps),
                           static_cast<int>(std::min<int64_t>(ceil_div(steps, warps), 4))};
    const double step_bytes = 64 * (columns + rows);
    const TileWork work = {.blocks = gemm->typical_tiles(16, columns),
                           .resident = 2,
                           .multiply_cycles = static_cast<double>(steps * columns) / 2,
                           .loaded_bytes = static_cast<double>(steps) * step_bytes,
                           .bytes_in_flight = tile.warps * tile.ahead * step_bytes,
                           .unhidden_cycles = 200.0 + 2 * tile.warps * columns};
    candidates.emplace_back("thin", format("16x{} warps {}", columns, tile.warps), estimate_us(task, target, work),
                            [gemm = *gemm, tile] { return generate_thin(gemm, tile); });
  }
}

}  // namespace tenon
