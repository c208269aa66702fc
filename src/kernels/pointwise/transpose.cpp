#include <algorithm>
#include <bit>

#include "kernels/codegen/epilogue.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

/// The axes from the inside of `view` out, until they span a few tiles or meet one of `taken`. Outermost first.
std::vector<int> inner_axes(const View& view, const std::vector<int>& taken) {
  std::vector<int> order = memory_order(view.shape, view.strides), axes;
  while (!order.empty() && std::ranges::count(taken, order.back()) == 0 && !is_one(view.shape[order.back()]) &&
         size_along(view.shape, axes).typical() < 256) {
    axes.insert(axes.begin(), order.back());
    order.pop_back();
  }
  return axes;
}

Launch generate_transpose(const Task& task, int side, int tile_elements) {
  const View &x = task.sides[side], &y = task.output;
  const std::vector<int> row_axes = inner_axes(x, {memory_order(y.shape, y.strides).back()});
  const std::vector<int> column_axes = inner_axes(y, row_axes);
  std::vector<int> batch_axes = memory_order(y.shape, y.strides);
  std::erase_if(batch_axes, [&](int axis) {
    return std::ranges::count(row_axes, axis) + std::ranges::count(column_axes, axis) > 0;
  });
  const Dim rows = size_along(y.shape, row_axes), columns = size_along(y.shape, column_axes);
  const int in_lanes = vector_lanes(runs_of(x, row_axes).front().size, x.dtype);
  const int lanes = vector_lanes(runs_of(y, column_axes).front().size, y.dtype);
  const auto covering = [](const Dim& size, int least) {
    return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(size.typical(), least, 64))));
  };
  const int tile_columns = covering(rows, 8) < 64 ? tile_elements / covering(rows, 8) : covering(columns, lanes);
  const int tile_rows = tile_elements / tile_columns;

  KernelWriter writer("transpose", task);
  const AxisGroups groups = {{"at.batch", batch_axes}, {"at.row", row_axes}, {"at.column", column_axes}};
  write_epilogue(writer, task, {groups, lanes, side, format("Gathered<{}, kLanes>", type_name(x.dtype))});
  writer.type("In", x.dtype);
  writer.constant("kInLanes", in_lanes);
  writer.constant("kTileRows", tile_rows);
  writer.constant("kTileColumns", tile_columns);
  writer.size_method("rows", rows);
  writer.size_method("columns", columns);
  const LoadCode load = load_code(writer, x, {groups[0], groups[2], groups[1]}, in_lanes);
  writer.method(format("{} load_x(const At& at)", load.type), format("return {};", load.value));
  const Shape counts = {size_along(y.shape, batch_axes), ceil_div(rows, Dim(tile_rows)),
                        ceil_div(columns, Dim(tile_columns))};
  const auto along = [&](int axis) { return coordinate_code(writer, counts, {{"index", {0, 1, 2}}}, axis); };
  writer.method("At tile(Index index)",
                format("return {{{}, {} * kTileRows, {} * kTileColumns}};", along(0), along(1), along(2)));
  return writer.finish({.grid = {product(counts), 1, 1}, .threads = tile_elements / 16});
}

}  // namespace

void add_transpose(const Task& task, const Target& target, Candidates& candidates) {
  const View& y = task.output;
  if (product(y.shape).typical() < 4096) return;
  const int inner = memory_order(y.shape, y.strides).back();
  for (const int side : elementwise_sides(task)) {
    const View& x = task.sides[side];
    const int x_inner = memory_order(x.shape, x.strides).back();
    if (x.shape != y.shape || x_inner == inner || !is_one(x.strides[x_inner]) || is_one(x.shape[x_inner])) continue;
    for (const int elements : {4096, 2048})
      candidates.emplace_back("transpose", std::to_string(elements), kLaunchUs + 0.9 * traffic_us(task, target),
                              [&task, side, elements] { return generate_transpose(task, side, elements); });
    return;
  }
}

}  // namespace tenon
