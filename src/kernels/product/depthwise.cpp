#include "kernels/product/depthwise.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "kernels/codegen/packing.h"
#include "kernels/codegen/window.h"
#include "kernels/product/gemm.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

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

double halo_pixels_of(const Task& task, const DepthwiseTile& tile) {
  const Window& window = std::get<Conv>(task.op).window;
  return static_cast<double>((tile.height - 1) * window[0].stride + window[0].size) *
         static_cast<double>((tile.width - 1) * window[1].stride + window[1].size);
}

double taps_of(const Task& task) { return static_cast<double>(tap_count(std::get<Conv>(task.op).window)); }

Launch generate_depthwise(const Task& task, const DepthwiseTile& tile, std::string function, int threads) {
  KernelWriter writer(std::move(function), task);
  write_depthwise(writer, task, tile);
  return writer.finish(step_over(depthwise_threads(task, tile), threads), 1);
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
    if (!suits_depthwise(task, lanes) || held > kMostRegisters) continue;
    for (const int height : {4, 7, 14, 28}) {
      const DepthwiseTile tile = {lanes, height, width};
      const int64_t lines = height + window[0].size - 1;
      const auto instructions = static_cast<double>(50 + 3 * taps + lines * (30 + halo * (2 + lanes)) +
                                                    height * width * (6 + lanes * (taps + 3)));
      // A multiprocessor has four schedulers, of which each issues one warp's instruction in a cycle.
      const double warps =
          std::ceil(static_cast<double>(depthwise_threads(task, tile).typical()) / (128 * target.multiprocessors));
      // With many registers, too few warps fit to hide one another's loads.
      const double cycles =
          (held > 150 ? 1.35 : 1) * ((warps + 0.4) * instructions + 150.0 * static_cast<double>(lines));
      candidates.emplace_back("strips", tile.details(),
                              kLaunchUs + std::hypot(0.8 * traffic_us(task, target), 0.8 * cycles / kCyclesPerUs),
                              [&task, tile] { return generate_depthwise(task, tile, "depthwise_strips", 64); });
    }
  }
}

}  // namespace

bool suits_depthwise(const Task& task, int lanes) {
  const Conv& conv = std::get<Conv>(task.op);
  const View& x = task.inputs[0];
  const int bytes = lanes * size_of(x.dtype);
  return conv.window.size() == 2 && task.result == DType::kF32 && task.inputs[1].is_packable() &&
         x.shape[1] == Dim(conv.groups) && task.output.shape[1] == Dim(conv.groups) &&
         std::max(conv.window[0].dilation, conv.window[1].dilation) <= kMostDilation && conv.groups % lanes == 0 &&
         bytes <= 16 && has_aligned_lines(x, 1, bytes);
}

Dim depthwise_threads(const Task& task, const DepthwiseTile& tile) { return product(threads_of(task, tile)); }

double depthwise_registers(const Task& task, const DepthwiseTile& tile) {
  const int bytes = tile.lanes * size_of(task.inputs[0].dtype);
  return tile.lanes * (taps_of(task) + tile.height * tile.width) + halo_pixels_of(task, tile) * std::max(bytes, 4) / 4;
}

double depthwise_instructions(const Task& task, const DepthwiseTile& tile) {
  const double taps = taps_of(task);
  return 50 + 3 * taps + halo_pixels_of(task, tile) * (3 + tile.lanes) +
         tile.height * tile.width * (6 + tile.lanes * (taps + 3));
}

void write_depthwise(KernelWriter& writer, const Task& task, const DepthwiseTile& tile) {
  const Window& window = std::get<Conv>(task.op).window;
  const View &x = task.inputs[0], &w = task.inputs[1];
  const Shape& shape = task.output.shape;
  const int64_t channels = shape[1].constant(), count = channels * tap_count(window);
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
}

void add_depthwise(const Task& task, const Target& target, Candidates& candidates) {
  if (!suits_depthwise(task, 1)) return;
  const double taps = taps_of(task);
  for (const DepthwiseTile& tile : kDepthwiseTiles) {
    if (!suits_depthwise(task, tile.lanes) || depthwise_registers(task, tile) > 300 ||
        tile.lanes * (taps + tile.height * tile.width) > 170)
      continue;
    const auto threads = static_cast<double>(depthwise_threads(task, tile).typical());
    // The weights of a large filter leave room for too few threads to hide their loads.
    const double waiting = 1 + std::max(taps - 9, 0.0) / 50;
    const double issue_us = std::max(waiting * threads / target.multiprocessors, 256.0) *
                            depthwise_instructions(task, tile) / 170 / kCyclesPerUs;
    candidates.emplace_back("depthwise", tile.details(),
                            kLaunchUs + std::hypot(0.8 * traffic_us(task, target), issue_us),
                            [&task, tile] { return generate_depthwise(task, tile, "depthwise", 128); });
  }
  add_strips(task, target, candidates);
}

}  // namespace tenon
