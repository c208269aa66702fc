#include "kernels/codegen/epilogue.h"
#include "kernels/task/entries.h"

namespace tenon {

void add_map(const Task& task, const Target& target, Candidates& candidates) {
  const auto generate = [&task] {
    const View& y = task.output;
    const Dim count = product(y.shape);
    const std::vector<int> order = memory_order(y.shape, y.strides);
    const std::vector<Run> runs = runs_of(y, order);
    const int lanes = runs.empty() ? 1 : vector_lanes(runs.front().size, y.dtype);
    KernelWriter writer("map", task);
    write_epilogue(writer, task, {{{"at.column", order}}, lanes});
    writer.size_method("count", count);
    return writer.finish(step_over(floor_div(count, Dim(lanes)), 256));
  };
  candidates.push_back(generic_candidate(kLaunchUs + traffic_us(task, target), generate));
}

}  // namespace tenon
