#include "kernels/task/group.h"

#include <algorithm>

namespace tenon {

bool Group::stores(size_t member) const {
  return member + 1 == tasks.size() || std::ranges::count(also_stored, member) > 0;
}

bool Group::is_inner(const View& view) const {
  return !view.constant && std::any_of(tasks.begin(), tasks.end() - 1,
                                       [&](const Task& task) { return task.output.buffer == view.buffer; });
}

bool Group::loads(size_t member, const View& view) const {
  return member == 0 || !is_inner(view) || (joins && member == 1 && &view == tasks[1].inputs.data());
}

std::vector<const View*> Group::inputs() const {
  std::vector<const View*> views;
  for (size_t member = 0; member < tasks.size(); ++member)
    for (const View* view : views_read_by(tasks[member]))
      if (loads(member, *view)) views.push_back(view);
  return views;
}

std::vector<const View*> Group::outputs() const {
  std::vector<const View*> views = {&tasks.back().output};
  for (const size_t member : also_stored) views.push_back(&tasks[member].output);
  return views;
}

StepInfo describe(const Group& group) {
  StepInfo info = describe(group.tasks.front());
  for (size_t i = 1; i < group.tasks.size(); ++i) {
    const StepInfo next = describe(group.tasks[i]);
    // A group is known by its first layer that multiplies.
    if (info.flops == 0) info.primitive = next.primitive, info.precision = next.precision, info.remarks = next.remarks;
    // A copy is no layer of the model, and in a group it no longer happens.
    const bool is_copy = i == 1 && info.name.starts_with("copy ");
    info.name = is_copy ? next.name : info.name.substr(0, info.name.rfind(" [")) + " + " + next.name;
    for (const std::string& origin : next.origins)
      if (std::ranges::count(info.origins, origin) == 0) info.origins.push_back(origin);
    info.flops += next.flops;
    info.bytes += next.bytes - (group.stores(i - 1) ? 0 : typical_bytes(group.tasks[i - 1].output));
    for (const View* view : views_read_by(group.tasks[i]))
      if (group.is_inner(*view)) info.bytes -= typical_bytes(group.loads(i, *view) ? group.tasks[0].output : *view);
  }
  return info;
}

}  // namespace tenon
