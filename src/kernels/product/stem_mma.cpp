#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/codegen/window.h"
#include "kernels/product/stem.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

struct StemTile {
  int warps;
  int bands;
  int columns;

  int height() const { return warps * bands; }
};

// Each thread holds this many of the next halo's pixels in registers, at most.
constexpr int64_t kMostPixelsPerThread = 12;
constexpr StemTile kSmallestStemTile = {4, 1, 16};

int64_t halo_pixels(const Window& window, const StemTile& tile) {
  return checked_multiply(halo_length(window[0], tile.height()), halo_length(window[1], 16));
}

int64_t stem_shared_bytes(const Window& window, const StemTile& tile, DType operand) {
  return (round_up(tap_count(window), 4) * tile.columns + halo_pixels(window, tile)) * 4 * size_of(operand);
}

bool stem_fits(const Window& window, const StemTile& tile, DType operand, const Target& target) {
  return halo_pixels(window, tile) <= kMostPixelsPerThread * 32 * tile.warps && tap_count(window) <= 128 &&
         stem_shared_bytes(window, tile, operand) <= target.shared_bytes;
}

Launch generate_stem(const Gemm& gemm, const StemTile& tile) {
  const Window& window = gemm.conv->window;
  const View& x = gemm.task.inputs[0];
  const Shape& shape = gemm.task.output.shape;
  const int run = gemm.direct_run(tile.columns);
  KernelWriter writer("stem_mma", gemm.task);
  gemm.write_output(writer, tile.columns, !shape[3].is_multiple_of(16), run);
  writer.constant("kBands", tile.bands);
  write_halo_window(writer, window, x.shape, shape, tile.height());
  write_stem_operands(writer, gemm, tile.columns, run);
  const Dim tiles = shape[0] * ceil_div(shape[2], Dim(tile.height())) * ceil_div(shape[3], Dim(16));
  return writer.finish({.grid = {tiles, ceil_div(gemm.columns, Dim(tile.columns)), 1},
                        .threads = 32 * tile.warps,
                        .shared_bytes = static_cast<int>(stem_shared_bytes(window, tile, gemm.operand)),
                        .persistent = true});
}

}  // namespace

void write_stem_operands(KernelWriter& writer, const Gemm& gemm, int tile_columns, int run) {
  const View x = gemm.a();
  writer.constant("kChannels", gemm.depth.constant());
  writer.method("const Operand* b()", format("return {};", writer.pointer(gemm.b(writer, 4, tile_columns, run))));
  if (gemm.task.pixel_map) return write_mapped_pixels(writer, *gemm.task.pixel_map, gemm.operand);
  write_narrowing(writer, "narrowing_pixel", gemm.operand, bounds_of(x));
  writer.method("auto load_pixel(Index image, Index y, Index x)",
                format("return load_gathered<kChannels>({}, [&](int channel) {{ return {}; }});", writer.pointer(x),
                       offset_code(writer, x, {{"image", {0}}, {"channel", {1}}, {"y", {2}}, {"x", {3}}})));
}

bool is_stem(const Task& task, const Target& target) {
  const auto* conv = std::get_if<Conv>(&task.op);
  const std::optional<DType> operand = conv ? tensor_core_type(task, target) : std::nullopt;
  if (!operand || task.scale) return false;
  const Shape& filters = task.inputs[1].shape;
  return conv->groups == 1 && conv->window.size() == 2 && filters[1].constant() <= 4 && filters[0].constant() <= 1024 &&
         stem_fits(conv->window, kSmallestStemTile, *operand, target);
}

void add_stem_mma(const Task& task, const Target& target, Candidates& candidates) {
  if (!is_stem(task, target) || product(task.output.shape).max() == 0) return;
  const Gemm gemm(task, *tensor_core_type(task, target));
  const Window& window = gemm.conv->window;
  const double steps = static_cast<double>(ceil_div(gemm.taps, int64_t{4})) * size_of(gemm.operand) / 2;
  for (const int columns : {16, 32, 48, 64}) {
    if (columns - 16 >= gemm.columns.constant()) break;
    for (const auto& [warps, bands] : {std::pair{4, 1}, {4, 2}, {8, 1}, {8, 2}, {4, 4}}) {
      const StemTile tile = {warps, bands, columns};
      if (!stem_fits(window, tile, gemm.operand, target) || bands * columns > 128) continue;
      const TileWork work = {.blocks = gemm.typical_tiles(16 * tile.height(), columns),
                             .resident = 16 / warps,
                             .multiply_cycles = steps * warps * (4 * bands + columns / 4.0),
                             .loaded_bytes = 16.0 * static_cast<double>(halo_pixels(window, tile)),
                             .bytes_in_flight = 16384,
                             .unhidden_cycles = 400 + 4.0 * bands * columns};
      candidates.emplace_back("stem", format("{}x16x{} warps {}", tile.height(), columns, warps),
                              estimate_us(task, target, work), [gemm, tile] { return generate_stem(gemm, tile); });
    }
  }
}

}  // namespace tenon
