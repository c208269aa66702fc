#include "kernels/codegen/tma_ring.h"

#include <algorithm>

namespace tenon {
namespace {

bool needs_im2col(const Gemm& gemm) {
  return gemm.conv && !(gemm.is_pointwise() && is_mappable(like_output(gemm, gemm.a())));
}

}  // namespace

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
  writer.lookahead();
  writer.size_method("steps", blocking.steps);
  return threads;
}

MatrixView like_output(const Gemm& gemm, const View& view) {
  return {view, gemm.batch_axes, gemm.row_axes, gemm.column_axis};
}

bool a_is_mappable(const Gemm& gemm) {
  if (gemm.depth.min() == 0 || gemm.rows.max() > INT32_MAX / 2) return false;
  return needs_im2col(gemm) ? is_mappable(gemm.a(), gemm.conv->window) : is_mappable(like_output(gemm, gemm.a()));
}

std::string operand_map(KernelWriter& writer, const View& view, TensorMapRecipe recipe) {
  recipe.round_to_tf32 = view.dtype == DType::kF32;
  return writer.tensor_map(view, std::move(recipe));
}

void write_prefetch(KernelWriter& writer, const std::vector<std::string>& maps) {
  writer.method("void prefetch_maps()", format("prefetch({});", join(maps, "); prefetch(")));
}

std::string write_a_loader(KernelWriter& writer, const Gemm& gemm, int tile_rows, const Blocking& blocking) {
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
    map = operand_map(writer, a, tiled_map(matrix, tile_rows, blocking.row_bytes));
    origin = tiled_coordinates(writer, matrix, "tile.batch", "tile.row", first_channel);
    load = format("at.at[0] += block * {}; load_box(to, {}, barrier, at);", blocking.elements, map);
  }
  writer.method("auto a_origin(const At& tile)", format("return {};", origin));
  writer.line("template <int kRank>");
  writer.method("void load_a(u32 to, u32 barrier, Coordinates<kRank> at, u32 block)", load);
  return map;
}

}  // namespace tenon
