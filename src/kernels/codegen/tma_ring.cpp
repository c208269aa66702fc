#include "kernels/codegen/tma_ring.h"

#include <algorithm>
#include <cmath>

namespace tenon {
namespace {

MatrixView as_b(const Gemm& gemm, const View& b) {
  const int column = b.rank() - 2, depth = column + 1;
  return {b, axis_range(0, column), {gemm.turned_b ? depth : column}, gemm.turned_b ? column : depth};
}

}  // namespace

bool suits_wgmma(const Gemm& gemm, const Target& target) {
  return target.has_wgmma && target.has_tma && !gemm.exact && (gemm.operand != DType::kU8 || target.has_later_wgmma);
}

Blocking blocking_of(const Gemm& gemm) {
  const int size = size_of(gemm.operand);
  const bool grouped = gemm.conv && gemm.conv->groups > 1;
  Blocking best;
  double lowest = HUGE_VAL;
  for (const int row_bytes : {128, 64, 32}) {
    // A block must not reach into the next group's channels: zero weights would not hide an infinity there.
    if (grouped && !gemm.depth.is_multiple_of(row_bytes / size)) continue;
    const Dim per_tap = ceil_div(gemm.depth, Dim(row_bytes / size));
    const double cost = static_cast<double>(per_tap.typical()) * (row_bytes + 32);
    if (cost < lowest) lowest = cost, best = {row_bytes, row_bytes / size, per_tap};
  }
  const Dim blocks = best.per_tap * gemm.taps;
  for (int count = 2; count * best.row_bytes <= 192; ++count)
    if (blocks.is_multiple_of(count)) best.per_step = count;
  best.steps = floor_div(blocks, Dim(best.per_step));
  return best;
}

int shared_bytes_for_one(int resident, const Target& target) {
  constexpr int kReservedForEach = 1024;
  return std::min(target.shared_bytes, target.multiprocessor_shared_bytes / resident - kReservedForEach);
}

int write_ring(KernelWriter& writer, const Blocking& blocking, const RingForm& ring) {
  const int threads = 128 * ring.consumers + (ring.hands_over ? 128 : 32);
  const int at_launch = 65536 / (threads * ring.resident) / 8 * 8;
  writer.constant("kConsumers", ring.consumers);
  writer.constant("kConsumerRegisters",
                  ring.hands_over ? (at_launch * (ring.consumers + 1) - 40) / ring.consumers / 8 * 8 : 0);
  writer.constant("kRowBytes", blocking.row_bytes);
  writer.constant("kBlocksPerStep", blocking.per_step);
  writer.constant("kBBytes", ring.b_bytes);
  writer.constant("kSlots", ring.slots);
  writer.constant("kSplit", ring.split);
  writer.constant("kSharedBytes", ring.shared_bytes);
  writer.constant("kTakesTurns", ring.takes_turns);
  writer.constant("kPaired", ring.paired);
  writer.constant("kLaterSteps", ring.later_steps);
  writer.constant("kLaterBytes", ring.later_bytes);
  writer.lookahead();
  writer.size_method("steps", blocking.steps);
  return threads;
}

MatrixView like_output(const Gemm& gemm, const View& view) {
  return {view, gemm.batch_axes, gemm.row_axes, gemm.column_axis};
}

bool needs_im2col(const Gemm& gemm) {
  return gemm.conv && !(gemm.is_pointwise() && is_mappable(like_output(gemm, gemm.a())));
}

bool a_is_mappable(const Gemm& gemm) {
  if (gemm.depth.min() == 0 || gemm.rows.max() > INT32_MAX / 2) return false;
  return needs_im2col(gemm) ? is_mappable(gemm.a(), gemm.conv->window) : is_mappable(like_output(gemm, gemm.a()));
}

bool operands_are_mappable(const Gemm& gemm) {
  if (!a_is_mappable(gemm)) return false;
  KernelWriter scratch("", gemm.task);
  return is_mappable(as_b(gemm, gemm.b(scratch, 16, 1, 2)));
}

std::string operand_map(KernelWriter& writer, const View& view, TensorMapRecipe recipe) {
  recipe.round_to_tf32 = view.dtype == DType::kF32;
  return writer.tensor_map(view, std::move(recipe));
}

void write_prefetch(KernelWriter& writer, const std::vector<std::string>& maps) {
  writer.method("void prefetch_maps()",
                join(maps, " ", [](const std::string& map) { return format("prefetch({});", map); }));
}

std::string write_a_loader(KernelWriter& writer, const Gemm& gemm, int tile_rows, const Blocking& blocking,
                           bool paired) {
  const View a = gemm.a();
  std::string map, origin, load;
  const std::string first_channel = gemm.conv ? format("tile.batch * {}", writer.size(gemm.depth)) : "0";
  if (needs_im2col(gemm)) {
    const Window& window = gemm.conv->window;
    const auto along = [&](int axis) {
      return coordinate_code(writer, gemm.task.output.shape, {{"tile.row", gemm.row_axes}}, axis);
    };
    std::vector<std::string> coordinates = {first_channel}, distances;
    int64_t inner_blocks = blocking.per_tap.constant();
    for (int i = static_cast<int>(window.size()); i-- > 0; inner_blocks *= window[i].size) {
      coordinates.push_back(format("{} * {} - {}", along(i + 2), window[i].stride, writer.size(window[i].pad_before)));
      distances.push_back(format("u16(block / {} % {} * {})", inner_blocks, window[i].size, window[i].dilation));
    }
    coordinates.push_back(along(0));
    map = operand_map(writer, a, im2col_map(a, window, tile_rows, blocking.row_bytes));
    origin = format("Coordinates<{}>{{{{int({})}}}}", coordinates.size(), join(coordinates, "), int("));
    load = format("at.at[0] += block % {} * {}; load_pixels(to, {}, barrier, at, {{{{{}}}}});",
                  blocking.per_tap.constant(), blocking.elements, map, join(distances, ", "));
  } else {
    const MatrixView matrix = like_output(gemm, a);
    map = operand_map(writer, a, tiled_map(matrix, tile_rows / (paired ? 2 : 1), blocking.row_bytes));
    origin = tiled_coordinates(writer, matrix, "tile.batch",
                               paired ? "tile.row + blockIdx.x % 2 * kTileRows / 2" : "tile.row", first_channel);
    load = format("at.at[0] += block * {}; {}, {}, barrier, at);", blocking.elements,
                  paired ? "load_box_for_pair(to + blockIdx.x % 2 * kTileRows * kRowBytes / 2" : "load_box(to", map);
  }
  writer.method("auto a_origin(const At& tile)", format("return {};", origin));
  writer.line("template <int kRank>");
  writer.method("void load_a(u32 to, u32 barrier, Coordinates<kRank> at, u32 block)", load);
  return map;
}

std::string write_b_loader(KernelWriter& writer, const Gemm& gemm, int tile_columns, const Blocking& blocking, int run,
                           bool paired) {
  const MatrixView b = as_b(gemm, gemm.b(writer, blocking.elements, 4 * run, run));
  const std::string map =
      operand_map(writer, b.view,
                  gemm.turned_b ? tiled_map(b, blocking.elements, 128)
                                : tiled_map(b, tile_columns / (paired ? 2 : 1), blocking.row_bytes));
  const std::string depth = format("block * {}", blocking.elements);
  const std::string load =
      gemm.turned_b
          ? format("for (int i = 0; i < kTileColumns; i += 64) load_box(to + i * kRowBytes, {}, barrier, {});", map,
                   tiled_coordinates(writer, b, "tile.batch", depth, "tile.column + i"))
      : paired ? format("const u32 rank = blockIdx.x % 2; load_box_for_pair(to + rank * kBBytes / 2, {}, barrier, {});",
                        map, tiled_coordinates(writer, b, "tile.batch", "tile.column + rank * kTileColumns / 2", depth))
               : format("load_box(to, {}, barrier, {});", map,
                        tiled_coordinates(writer, b, "tile.batch", "tile.column", depth));
  writer.constant("kTurnedB", gemm.turned_b);
  writer.method("void load_b(u32 to, u32 barrier, const At& tile, u32 block)", load);
  return map;
}

}  // namespace tenon
