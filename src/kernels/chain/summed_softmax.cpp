#include "kernels/codegen/epilogue.h"
#include "kernels/rows/reduced_axes.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

bool is_summed_softmax(const Group& group) {
  constexpr int64_t kLongestRow = 64;
  const Task &first = group.tasks[0], &second = group.tasks[1];
  const Softmax& softmax = std::get<Softmax>(first.op);
  const Reduce& reduce = std::get<Reduce>(second.op);
  const Dim& depth = first.output.shape[softmax.axis];
  return !softmax.log && reduce.reduction == Reduction::kSum && reduce.axes == std::vector{softmax.axis} &&
         !second.gives_moments && is_same_place(first.output, second.inputs[0]) && first.result == DType::kF32 &&
         second.result == DType::kF32 && depth.is_constant() && depth.min() > 0 && depth.max() <= kLongestRow;
}

Launch generate_summed_softmax(const Group& group, const ReducedAxes& axes) {
  const AxisGroups groups = {{"at.row", axes.kept}, {"at.column", axes.reduced}};
  const int lanes = axes.depth_is_inner ? axes.lanes : 1;
  KernelWriter writer("summed_softmax", group);
  writer.member("Weights", [&] { write_epilogue(writer, group.tasks[0], {groups, lanes}); });
  writer.member("Sum", [&] { write_epilogue(writer, group.tasks[1], {{groups[0]}}); });
  writer.constant("kDepth", axes.depth.constant());
  writer.size_method("count", axes.count);
  const LoadCode load =
      load_code(writer, group.tasks[0].inputs[0], {{"row", axes.kept}, {"along", axes.reduced}}, lanes);
  writer.method(format("{} load_x(Index row, Index along)", load.type), format("return {};", load.value));
  return writer.finish(step_over(axes.count, 128));
}

}  // namespace

void add_summed_softmax(const Group& group, const Target& target, Candidates& candidates) {
  if (!is_summed_softmax(group)) return;
  const View& x = group.tasks[0].inputs[0];
  const ReducedAxes axes(x, std::get<Reduce>(group.tasks[1].op).axes);
  const double loads = axes.typical_loads();
  const double us = kLaunchUs + describe(group).bytes / target.bytes_per_us * axes.waste(x, 1) +
                    latency_us(static_cast<double>(axes.count.typical()), loads, target);
  candidates.emplace_back("summed", "", us, [&group, axes] { return generate_summed_softmax(group, axes); });
}

}  // namespace tenon
