#include "kernels/epilogue.h"
#include "kernels/families.h"

namespace tenon {
namespace {

bool is_row_major(const View& view) {
  const std::vector<Run> runs = runs_of(view, axis_range(0, view.rank()));
  return runs.empty() || (runs.size() == 1 && is_one(runs[0].stride));
}

Launch generate_resample(const Task& task) {
  const bool channels_last = std::get<Resample>(task.op).channels_last;
  const int channel_axis = channels_last ? 3 : 1, row_axis = channels_last ? 1 : 2;
  const Shape& shape = task.output.shape;
  const Dim pixels = shape[0] * shape[row_axis] * shape[row_axis + 1];

  KernelWriter writer("resample", task);
  write_epilogue(writer, task,
                 {{{"at.batch", {0}}, {"at.row", {row_axis, row_axis + 1}}, {"at.column", {channel_axis}}}});
  writer.constant("kChannels", shape[channel_axis].constant());
  writer.size_method("count", pixels);
  // In the order of resample::Operands.
  const std::vector<std::string> fields = {writer.pointer(task.inputs[0]),
                                           writer.size(task.inputs[0].shape[0]),
                                           writer.pointer(task.inputs[1]),
                                           writer.pointer(task.inputs[2]),
                                           writer.size(task.inputs[2].shape[0]),
                                           writer.pointer(task.inputs[3]),
                                           "kChannels",
                                           format("int({})", writer.size(shape[row_axis])),
                                           format("int({})", writer.size(shape[row_axis + 1]))};
  writer.method("::tenon::resample::Operands source()", format("return {{{}}};", join(fields, ", ")));
  return writer.finish(step_over(pixels, 128));
}

}  // namespace

void add_resample(const Task& task, const Target& target, Candidates& candidates) {
  // They are the inputs of a program, never views.
  for (const View& input : task.inputs) TENON_ASSERT(is_row_major(input));
  candidates.push_back(
      {"generic", kLaunchUs + traffic_us(task, target), true, [&task] { return generate_resample(task); }});
}

}  // namespace tenon
