#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "kernels/codegen/packing.h"
#include "kernels/codegen/window.h"
#include "kernels/product/gemm.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

struct DepthwiseTile {
  int lanes, height, width;
  bool is_strip = false;
};

// Keeps a tile's overhang far from the end of 32 bits.
constexpr int64_t kMostDilation = 256;

constexpr DepthwiseTile kDepthwiseTiles[] = {{8, 2, 1}, {4, 1, 1}, {4, 2, 1}, {4, 2, 2}, {4, 4, 1}, {4, 4, 2},
                                             {4, 7, 2}, {2, 1, 1}, {2, 2, 2}, {2, 4, 2}, {2, 4, 4}, {1, 4, 4}};

/// Lanes and width.
constexpr std::pair<int, int> kStripShapes[] = {{4, 2}, {4, 4}, {2, 2}, {2, 4}, {2, 7}, {1, 4}, {1, 7}};

/// [image, tiles down, phase down, tiles across, phase across, channels' vector]. A tile's pixels are a dilation apart,
/// so that they share their inputs, and the phases fill the gaps between them.
Shape threads_of(const Task& task, const DepthwiseTile& tile) {
  const Window& window = std::get<Conv>(task.op).window;
  const Shape& shape = task.output.shape;
  const auto phases = [&](int axis) { return std::min(shape[axis + 2].max(), window[axis].dilation); };
  return {shape[0],  ceil_div(shape[2], Dim(tile.height) * window[0].dilation),
          phases(0), ceil_div(shape[3], Dim(tile.width) * window[1].dilation),
          phases(1), floor_div(shape[1], Dim(tile.lanes))};
}

Launch generate_depthwise(const Task& task, const DepthwiseTile& tile) {
  const Window& window = std::get<Conv>(task.op).window;
  const View &x = task.inputs[0], &w = task.inputs[1];
  const Shape& shape = task.output.shape;
  const int64_t channels = shape[1].constant(), count = channels * tap_count(window);
  KernelWriter writer(tile.is_strip ? "depthwise_strips" : "depthwise", task);
  write_epilogue(writer, task, {{{"at.row", pixel_axes(4)}, {"at.column", {1}}}, tile.lanes});
  writer.type("In", x.dtype);
  writer.constant("kChannels", channels);
  writer.constant("kTileHeight", tile.height);
  writer.constant("kTileWidth", tile.width);
  writer.constant("kDilationY", window[0].dilation);
  writer.constant("kDilationX", window[1].dilation);
  writer.direction();
  write_plane_window(writer, window, x.shape, shape);
  writer.size_method("y_stride", x.strides[2]);
  writer.size_method("x_stride", x.strides[3]);
  writer.method("const In* x(Index image, Index y, Index x, Index channel)",
                format("return {} + (image * {} + y * y_stride() + x * x_stride() + channel);", writer.pointer(x),
                       writer.size(x.strides[0])));

  const auto weights = [=] { return pack(w, DType::kF32, {1, 0, window[1].size * channels, channels}, count); };
  writer.method("const float* weights()",
                format("return {};", writer.pointer(writer.packed({"wide taps", weights}, DType::kF32, {count}, {1}))));
  writer.constant("kScaled", task.scale.has_value());
  write_channel_floats(writer, "bias", task, task.bias, channels);
  write_channel_floats(writer, "scale", task, task.scale, channels);

  const Shape threads = threads_of(task, tile);
  const auto along = [&](int axis) { return coordinate_code(writer, threads, {{"thread", axis_range(0, 6)}}, axis); };
  writer.size_method("count", product(threads));
  writer.method("Vec<Index, 4> corner(Index thread)",
                format("return {{{{{}, {} * kTileHeight * kDilationY + {}, {} * kTileWidth * kDilationX + {}, "
                       "{} * kLanes}}}};",
                       along(0), along(1), along(2), along(3), along(4), along(5)));
  return writer.finish(step_over(product(threads), tile.is_strip ? 64 : 128), 1);
}

bool has_lanes(const View& x, int lanes) {
  const int bytes = lanes * size_of(x.dtype);
  return x.shape[1].is_multiple_of(lanes) && bytes <= 16 && has_aligned_lines(x, 1, bytes);
}

void add_strips(const Task& task, const Target& target, Candidates& candidates) {
  constexpr int kMostRegisters = 200;
  const Window& window = std::get<Conv>(task.op).window;
  const int64_t taps = tap_count(window);
  if (window[0].stride != 1 || window[0].size < 5) return;
  for (const auto& [lanes, width] : kStripShapes) {
    const int64_t halo = (width - 1) * window[1].stride + window[1].size;
    const int64_t held =
        lanes * (taps + window[0].size * width + halo + 2) + halo * ceil_div(lanes * size_of(task.inputs[0].dtype), 4);
    if (!has_lanes(task.inputs[0], lanes) || held > kMostRegisters) continue;
    for (const int height : {4, 7, 14, 28}) {
      const DepthwiseTile tile = {lanes, height, width, true};
      const int64_t lines = height + window[0].size - 1;
      const auto instructions = static_cast<double>(50 + 3 * taps + lines * (30 + halo * (2 + lanes)) +
                                                    height * width * (6 + lanes * (taps + 3)));
      // A multiprocessor has four schedulers, of which each issues one warp's instruction in a cycle.
      const double warps =
          std::ceil(static_cast<double>(product(threads_of(task, tile)).typical()) / (128 * target.multiprocessors));
      const double cycles = (warps + 0.4) * instructions + 150.0 * static_cast<double>(lines);
      candidates.emplace_back("strips", format("{}x{}x{}", height, width, lanes),
                              kLaunchUs + std::hypot(0.8 * traffic_us(task, target), 0.8 * cycles / kCyclesPerUs),
                              [&task, tile] { return generate_depthwise(task, tile); });
    }
  }
}

}  // namespace

void add_depthwise(const Task& task, const Target& target, Candidates& candidates) {
  const Conv& conv = std::get<Conv>(task.op);
  if (conv.window.size() != 2 || task.result != DType::kF32 || !task.inputs[1].is_packable()) return;
  const View& x = task.inputs[0];
  const Shape& shape = task.output.shape;
  const WindowAxis &down = conv.window[0], &across = conv.window[1];
  if (x.shape[1] != Dim(conv.groups) || shape[1] != Dim(conv.groups) ||
      std::max(down.dilation, across.dilation) > kMostDilation)
    return;

  for (const DepthwiseTile& tile : kDepthwiseTiles) {
    if (!has_lanes(x, tile.lanes)) continue;
    const int bytes = tile.lanes * size_of(x.dtype);
    const double taps = static_cast<double>(tap_count(conv.window)), pixels = tile.height * tile.width;
    const double halo = static_cast<double>((tile.height - 1) * down.stride + down.size) *
                        static_cast<double>((tile.width - 1) * across.stride + across.size);
    const double registers = tile.lanes * (taps + pixels) + halo * std::max(bytes, 4) / 4;
    if (registers > 300 || tile.lanes * (taps + pixels) > 170) continue;
    const double threads = static_cast<double>(product(threads_of(task, tile)).typical());
    const double instructions = 50 + 3 * taps + halo * (3 + tile.lanes) + pixels * (6 + tile.lanes * (taps + 3));
    // The weights of a large filter leave room for too few threads to hide their loads.
    const double waiting = 1 + std::max(taps - 9, 0.0) / 50;
    const double issue_us =
        std::max(waiting * threads / target.multiprocessors, 256.0) * instructions / 170 / kCyclesPerUs;
    candidates.emplace_back("depthwise", format("{}x{}x{}", tile.height, tile.width, tile.lanes),
                            kLaunchUs + std::hypot(0.8 * traffic_us(task, target), issue_us),
                            [&task, tile] { return generate_depthwise(task, tile); });
  }
  add_strips(task, target, candidates);
}

}  // namespace tenon
