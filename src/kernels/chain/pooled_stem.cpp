#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "ir/expr_match.h"
#include "ir/quantization.h"
#include "kernels/codegen/window.h"
#include "kernels/product/stem.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

struct PooledTile {
  int pixels;  ///< Of the convolution, across.
  int resident;
  int height = 0;  ///< In pooled rows.
};

constexpr PooledTile kPooledTiles[] = {{120, 2}, {64, 3}, {32, 3}};

/// Whether the expression depends on nothing but the primitive's result, and never falls as that rises.
bool never_falls(const Expr& expr) {
  // The bound keeps the time short where parts are shared.
  if (expr->depth > 12) return false;
  if (const std::optional<Expr> steps = before_nearest(expr)) return never_falls(*steps);
  if (is_literal(expr)) return true;
  if (expr->kind == Expr::Kind::kInput) return expr->index == 0;
  if (expr->kind != Expr::Kind::kApply || expr.type() != DType::kF32) return false;
  if (expr->op == ScalarOp::kAdd || expr->op == ScalarOp::kMax || expr->op == ScalarOp::kMin)
    return std::ranges::all_of(expr->operands, never_falls);
  return (expr->op == ScalarOp::kMultiply || expr->op == ScalarOp::kDivide) && is_literal(expr->operands[1]) &&
         expr->operands[1]->real > 0 && never_falls(expr->operands[0]);
}

bool is_pooled_stem(const Task& stem, const Task& task, const Target& target) {
  const Pool& pool = std::get<Pool>(task.op);
  if (pool.reduction != Reduction::kMax || !is_stem(stem, target) || tensor_core_type(stem, target) == DType::kF32 ||
      !is_same_place(stem.output, task.inputs[0]) || !task.output.shape[1].is_multiple_of(2) ||
      product(task.output.shape).max() == 0 || !never_falls(stem.epilogue))
    return false;
  const auto halves = [](const WindowAxis& axis) {
    return (axis.size == 2 || axis.size == 3) && axis.stride == 2 && axis.dilation == 1 &&
           axis.pad_before.max() < axis.size && axis.pad_after.max() < axis.size;
  };
  const Window& window = std::get<Conv>(stem.op).window;
  return std::ranges::all_of(pool.window, halves) && window[0].size <= 7 && window[0].stride <= 2 &&
         window[1].size <= 8 && window[1].stride == 2 && window[0].dilation == 1 && window[1].dilation == 1;
}

Dim tile_count(const Task& task, const PooledTile& tile) {
  const Shape& shape = task.output.shape;
  const int64_t across = (tile.pixels - std::get<Pool>(task.op).window[1].size) / 2 + 1;
  return shape[0] * ceil_div(shape[2], Dim(tile.height)) * ceil_div(shape[3], Dim(across));
}

Launch generate_pooled_stem(const Group& group, const Gemm& gemm, const PooledTile& tile, const Target& target) {
  const Task& task = group.tasks[1];
  const Shape& shape = task.output.shape;
  // After the ring, room for the last line's windows as if they did not overlap, which is how memcheck counts them.
  const int shared_bytes = 16 * 8 * (2 * tile.pixels + 8) + 32 * tile.pixels;
  KernelWriter writer(target.has_wgmma ? "pooled_stem_wgmma" : "pooled_stem_mma", group);
  const EpilogueForm form = {{{"at.row", pixel_axes(4)}, {"at.column", {1}}}, 2};
  const int64_t count = round_up(shape[1].constant(), 64);
  writer.member("Stem", [&] {
    write_epilogue(writer, gemm.task, form);
    write_plane_window(writer, gemm.conv->window, gemm.a().shape, gemm.task.output.shape);
    writer.type("Operand", gemm.operand);
    write_stem_operands(writer, gemm, 64, 2);
    write_channel_floats(writer, "bias", gemm.task, gemm.task.bias, count);
  });
  writer.member("Pool", [&] {
    write_epilogue(writer, task, form);
    write_plane_window(writer, std::get<Pool>(task.op).window, gemm.task.output.shape, shape);
    writer.size_method("images", shape[0]);
    writer.size_method("columns", shape[1]);
  });
  writer.constant("kPixels", tile.pixels);
  writer.constant("kTileHeight", tile.height);
  writer.constant("kSharedBytes", shared_bytes);
  writer.constant("kLooksAhead", target.has_wgmma);
  if (target.has_wgmma) writer.lookahead();
  return writer.finish({.grid = {tile_count(task, tile), count / 64, 1},
                        .threads = 128,
                        .shared_bytes = shared_bytes,
                        .persistent = true},
                       tile.resident);
}

}  // namespace

void add_pooled_stem(const Group& group, const Target& target, Candidates& candidates) {
  const Task &stem = group.tasks[0], &task = group.tasks[1];
  if (!is_pooled_stem(stem, task, target)) return;
  const Gemm gemm(stem, tensor_core_type(stem, target).value());
  const Window& window = gemm.conv->window;
  const double steps = static_cast<double>(window[0].size * ceil_div(window[1].size, int64_t{4}));
  // For one pixel and step. With mma.sync each warp reads all the windows from shared memory.
  const double product_cycles = target.has_wgmma ? 0.5 : std::max(1.0, 1024.0 / target.products_per_cycle);
  for (PooledTile tile : kPooledTiles)
    for (const int height : {1, 2, 4, 7, 14}) {
      tile.height = height;
      if (!target.has_wgmma) tile.resident = 2;  // The windows pass through registers.
      const double rows = static_cast<double>(2 * height - 2 + std::get<Pool>(task.op).window[0].size);
      const TileWork work = {.blocks = static_cast<double>(tile_count(task, tile).typical() *
                                                           ceil_div(gemm.columns.constant(), int64_t{64})),
                             .resident = tile.resident,
                             .multiply_cycles = rows * steps * tile.pixels * product_cycles,
                             .loaded_bytes = rows * tile.pixels * 48,
                             .bytes_in_flight = 16384,
                             .unhidden_cycles = 1000 + rows * (300 + 2.0 * tile.pixels)};
      candidates.emplace_back(
          "pooled", format("{}x{}", height, tile.pixels), estimate_us(group, target, work),
          [&group, gemm, tile, &target] { return generate_pooled_stem(group, gemm, tile, target); });
    }
}

}  // namespace tenon
