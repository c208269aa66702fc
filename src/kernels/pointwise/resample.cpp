#include "kernels/codegen/epilogue.h"
#include "kernels/task/entries.h"

namespace tenon {
namespace {

bool is_row_major(const View& view) {
  const std::vector<Run> runs = runs_of(view, axis_range(0, view.rank()));
  return runs.empty() || (runs.size() == 1 && is_one(runs[0].stride));
}

Launch generate_resample(const Task& task) {
  const bool channels_last = std::get<Resample>(task.op).channels_last;
  const Shape& shape = task.output.shape;
  const Dim& height = shape[channels_last ? 1 : 2];
  const Dim& width = shape[channels_last ? 2 : 3];
  // With more, neighbouring threads would read too far apart to share cache lines.
  const int lanes = lanes_within(width, 4);
  const Dim threads = shape[0] * height * floor_div(width, Dim(lanes));

  KernelWriter writer("resample", task);
  const int first_column_axis = channels_last ? 2 : 3;
  write_epilogue(writer, task,
                 {{{"at.batch", {0}},
                   {"at.row", axis_range(1, first_column_axis)},
                   {"at.column", axis_range(first_column_axis, 4)}},
                  lanes});
  writer.constant("kChannels", shape[channels_last ? 3 : 1].constant());
  writer.constant("kChannelsLast", channels_last);
  writer.size_method("count", threads);
  writer.size_method("height", height);
  writer.size_method("width", width);
  writer.method("const i64* frames()", format("return {};", writer.pointer(task.inputs[0])));
  return writer.finish(step_over(threads, 128));
}

}  // namespace

void add_resample(const Task& task, const Target& target, Candidates& candidates) {
  // The input of a program, never a view.
  TENON_ASSERT(is_row_major(task.inputs[0]));
  // A second candidate would bring trials, whose made-up descriptors hold wild addresses.
  candidates.push_back(
      generic_candidate(kLaunchUs + traffic_us(task, target), [&task] { return generate_resample(task); }));
}

}  // namespace tenon
