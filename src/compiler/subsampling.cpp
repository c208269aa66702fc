#include "compiler/subsampling.h"

#include <algorithm>

namespace tenon {

void hoist_subsampling(Schedule& schedule) {
  constexpr ptrdiff_t kFurthest = 8;
  std::vector<int> writers(schedule.buffers.size());
  for (const Group& group : schedule.groups) ++writers[group.tasks.front().output.buffer];
  for (auto place = schedule.groups.begin(); place != schedule.groups.end(); ++place) {
    const Task& map = place->tasks.front();
    if (!std::holds_alternative<Map>(map.op) || map.sides.size() != 1 || map.sides[0].constant ||
        writers[map.sides[0].buffer] != 1 || schedule.buffers[map.output.buffer].space != Address::Space::kArena)
      continue;
    const auto maker =
        std::find_if(place - std::min(place - schedule.groups.begin(), kFurthest), place, [&](const Group& group) {
          const Task& task = group.tasks.front();
          return std::holds_alternative<Conv>(task.op) && subsampling_steps(map.sides[0], task.output);
        });
    if (maker != place) std::rotate(maker + 1, place, place + 1);
  }
}

}  // namespace tenon
