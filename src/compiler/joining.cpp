#include "compiler/joining.h"

#include <algorithm>
#include <map>

namespace tenon {
namespace {

/// Leaves the schedule's tasks and their launches as the best joins make them. `joined` are the joins' launches.
void make_joins(Schedule& schedule, std::span<Launch> launches, std::span<Join> joins, std::span<Launch> joined,
                std::vector<Launch>& kept) {
  std::multimap<double, size_t, std::greater<>> by_saving;
  for (size_t i = 0; i < joins.size(); ++i)
    by_saving.emplace(
        launches[joins[i].first].expected_us + launches[joins[i].second].expected_us - joined[i].expected_us, i);
  std::vector<bool> taken(launches.size()), absorbed(launches.size());
  for (const auto& [saving, i] : by_saving) {
    auto& [first, second, task] = joins[i];
    if (saving <= 0 || taken[first] || taken[second]) continue;
    taken[first] = taken[second] = absorbed[first] = true;
    schedule.tasks[second] = std::move(task), launches[second] = std::move(joined[i]);
  }
  std::vector<Task> tasks;
  for (size_t i = 0; i < launches.size(); ++i)
    if (!absorbed[i]) tasks.push_back(std::move(schedule.tasks[i])), kept.push_back(std::move(launches[i]));
  schedule.tasks = std::move(tasks);
}

}  // namespace

std::vector<Join> possible_joins(const Schedule& schedule, const Target& target) {
  std::vector<int> touches(schedule.buffers.size());
  std::vector<size_t> writer(schedule.buffers.size());
  for (size_t i = 0; i < schedule.tasks.size(); ++i) {
    const Task& task = schedule.tasks[i];
    ++touches[task.output.buffer], writer[task.output.buffer] = i;
    for (const View* view : views_read_by(task))
      if (!view->constant) ++touches[view->buffer];
  }

  std::vector<Join> joins;
  for (size_t i = 0; i < schedule.tasks.size(); ++i) {
    const Task& task = schedule.tasks[i];
    if (task.inputs.empty() || task.inputs[0].constant) continue;
    const int buffer = task.inputs[0].buffer;
    const auto reads =
        std::ranges::count_if(task.inputs, [&](const View& view) { return !view.constant && view.buffer == buffer; });
    if (schedule.buffers[buffer].space != Address::Space::kArena || touches[buffer] != 1 + reads || writer[buffer] >= i)
      continue;
    Join join = {writer[buffer], i, task};
    join.task.producer = std::make_shared<Task>(schedule.tasks[writer[buffer]]);
    if (!candidates_for(join.task, target).front().generic) joins.push_back(std::move(join));
  }
  return joins;
}

std::vector<Launch> choose_and_join(std::span<Schedule* const> schedules, const Target& target,
                                    const ChooseKernels& choose) {
  std::vector<Task> tasks;
  std::vector<std::vector<Join>> joins;
  for (const Schedule* schedule : schedules) {
    tasks.insert(tasks.end(), schedule->tasks.begin(), schedule->tasks.end());
    for (const Join& join : joins.emplace_back(possible_joins(*schedule, target))) tasks.push_back(join.task);
  }
  std::vector<Launch> all = choose(tasks), kept;
  std::span<Launch> rest = all;
  for (size_t i = 0; i < schedules.size(); ++i) {
    const size_t count = schedules[i]->tasks.size();
    make_joins(*schedules[i], rest.first(count), joins[i], rest.subspan(count, joins[i].size()), kept);
    rest = rest.subspan(count + joins[i].size());
  }
  return kept;
}

}  // namespace tenon
