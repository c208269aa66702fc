#include <algorithm>

#include "kernels/codegen/epilogue.h"
#include "kernels/codegen/window.h"
#include "kernels/task/entries.h"

namespace tenon {

void add_pool(const Task& task, const Target& target, Candidates& candidates) {
  const auto generate = [&task] {
    const Pool& pool = std::get<Pool>(task.op);
    const View& x = task.inputs[0];
    const Shape& shape = task.output.shape;
    const std::vector<int> pixels = pixel_axes(x.rank());
    const bool channels_inner = is_contiguous(x, std::vector{1});
    const int lanes = channels_inner ? lanes_within(shape[1], 16 / size_of(x.dtype)) : 1;

    KernelWriter writer("pool", task);
    write_epilogue(writer, task, {{{"at.row", pixels}, {"at.column", {1}}}, lanes});
    write_reduction(writer, pool.reduction, task.result);
    writer.constant("kCountPadding", pool.count_padding);
    write_window(writer, pool.window, x, shape, 0);
    const LoadCode load = load_code(writer, x, {{"channel", {1}}}, lanes, "start");
    const bool takes_words = pool.reduction == Reduction::kMax && lanes >= 4 && load.type.starts_with("Packed");
    writer.constant("kGreatestBytes", takes_words && is_integer(x.dtype) && size_of(x.dtype) == 1);
    writer.constant("kGreatestHalves", takes_words && x.dtype == DType::kF16);
    writer.method(format("{} load_x(Index start, Index channel)", load.type), format("return {};", load.value));
    return writer.finish(
        write_thread_positions(writer, 1, size_along(shape, pixels), shape[1], lanes, !channels_inner));
  };
  // No trial times a task that has one candidate, so a group that holds a pool is judged against this. On an H200 a
  // multiprocessor takes about 35 taps of an element in a cycle, and a lone thread a tenth of a microsecond for each.
  const auto taps = static_cast<double>(tap_count(std::get<Pool>(task.op).window));
  const double reads = taps * static_cast<double>(product(task.output.shape).typical());
  const double issue_us = reads / 35 / target.multiprocessors / kCyclesPerUs;
  candidates.push_back(
      generic_candidate(kLaunchUs + std::max({traffic_us(task, target), issue_us, 0.1 * taps}), generate));
}

}  // namespace tenon
