#include "kernels/codegen/window.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace tenon {

int64_t tap_count(const Window& window) {
  int64_t taps = 1;
  for (const WindowAxis& axis : window) taps = checked_multiply(taps, axis.size);
  return taps;
}

std::vector<int> pixel_axes(int rank) {
  std::vector<int> axes = axis_range(0, rank);
  std::erase(axes, 1);
  return axes;
}

void write_window(KernelWriter& writer, const Window& window, const View& x, const Shape& output_shape,
                  const Dim& batch_stride) {
  const AxisGroups pixel = {{"row", pixel_axes(x.rank())}};
  std::string origin = format("Spot spot = {{batch * {} + {} * {}}};", writer.size(batch_stride),
                              coordinate_code(writer, output_shape, pixel, 0), writer.size(x.strides[0]));
  std::string tap = "Spot spot = {};", inside = "true", inside_padding = "true";
  int64_t inner_taps = tap_count(window);
  bool pointwise = true;
  for (size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    const int number = static_cast<int>(i) + 2;
    const Dim& length = x.shape[number];
    // Addresses in the padding must be aligned too, and the stride of an axis of size 1 could be anything.
    const std::string advance =
        format(" spot.offset += spot.along[{}] * {};", i, writer.size(is_one(length) ? Dim(0) : x.strides[number]));
    origin += format(" spot.along[{}] = {} * {} - {};{}", i, coordinate_code(writer, output_shape, pixel, number),
                     axis.stride, writer.size(axis.pad_before), advance);
    inner_taps /= axis.size;
    tap += format(" spot.along[{}] = u32(i) / {} % {} * {};{}", i, inner_taps, axis.size, axis.dilation, advance);

    const Dim last = (output_shape[number] - 1) * axis.stride - axis.pad_before + (axis.size - 1) * axis.dilation;
    const std::string along = format("origin.along[{0}] + tap.along[{0}]", i);
    if (axis.pad_before.max() > 0 || (last - length).max() >= 0)
      inside += format(" && u32({}) < u32({})", along, writer.size(length));
    inside_padding += format(" && {} < {}", along, writer.size(length + axis.pad_after));
    pointwise &= axis.size == 1 && axis.stride == 1 && axis.pad_before == Dim(0) && output_shape[number] == length;
  }
  // Here the pixels' axes can merge, which saves the divisions.
  if (pointwise)
    origin = format("Spot spot = {{batch * {} + {}}};", writer.size(batch_stride), offset_code(writer, x, pixel));
  writer.line(format("using Spot = Place<Index, {}>;", std::max<size_t>(window.size(), 1)));
  writer.constant("kTaps", tap_count(window));
  writer.method("Spot origin(Index batch, Index row)", origin + " return spot;");
  writer.method("Spot tap(int i)", tap + " return spot;");
  writer.method("bool inside(const Spot& origin, const Spot& tap)", format("return {};", inside));
  writer.method("bool inside_padding(const Spot& origin, const Spot& tap)", format("return {};", inside_padding));
}

void write_single_tap(KernelWriter& writer, const std::string& offset) {
  writer.line("using Spot = Place<Index, 1>;");
  writer.constant("kTaps", 1);
  writer.method("Spot origin(Index batch, Index row)", format("return {{{}}};", offset));
  writer.method("Spot tap(int)", "return {};");
  writer.method("bool inside(const Spot&, const Spot&)", "return true;");
}

void write_plane_window(KernelWriter& writer, const Window& window, const Shape& input_shape,
                        const Shape& output_shape) {
  writer.constant("kFilterHeight", window[0].size);
  writer.constant("kFilterWidth", window[1].size);
  writer.constant("kStrideY", window[0].stride);
  writer.constant("kStrideX", window[1].stride);
  writer.size_method("pad_top", window[0].pad_before);
  writer.size_method("pad_left", window[1].pad_before);
  writer.size_method("height", input_shape[2]);
  writer.size_method("width", input_shape[3]);
  writer.size_method("out_height", output_shape[2]);
  writer.size_method("out_width", output_shape[3]);
}

bool is_compact(const Window& window) {
  return window.size() == 2 && std::ranges::all_of(window, [](const WindowAxis& axis) {
           return axis.size <= 7 && axis.stride <= std::min<int64_t>(2, axis.size) && axis.dilation <= 4;
         });
}

int64_t halo_length(const WindowAxis& axis, int outputs) {
  return (outputs - 1) * axis.stride + (axis.size - 1) * axis.dilation + 1;
}

void write_halo_window(KernelWriter& writer, const Window& window, const Shape& input_shape, const Shape& output_shape,
                       int tile_height) {
  write_plane_window(writer, window, input_shape, output_shape);
  writer.constant("kTileHeight", tile_height);
  writer.constant("kDilationY", window[0].dilation);
  writer.constant("kDilationX", window[1].dilation);
  writer.constant("kHaloHeight", halo_length(window[0], tile_height));
  writer.constant("kHaloWidth", halo_length(window[1], 16));
  writer.size_method("images", output_shape[0]);
}

Step write_thread_positions(KernelWriter& writer, const Dim& batches, const Dim& rows, const Dim& columns, int lanes,
                            bool rows_first) {
  const Shape sizes = {batches, rows, floor_div(columns, Dim(lanes))};
  const AxisGroups thread = {{"thread", rows_first ? std::vector{0, 2, 1} : std::vector{0, 1, 2}}};
  const auto along = [&](int axis) { return coordinate_code(writer, sizes, thread, axis); };
  writer.size_method("count", product(sizes));
  writer.method("At position(Index thread)",
                format("return {{{}, {}, {} * {}}};", along(0), along(1), along(2), lanes));
  return step_over(product(sizes), 128);
}

}  // namespace tenon
