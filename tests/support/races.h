#pragma once

#include <gtest/gtest.h>

#include <set>

#include "compiler/memory.h"

namespace tenon::testing {

/// Checks the schedule's memory plan by the definition, with no regard to how it was made.
inline void expect_no_races(const Schedule& schedule) {
  const MemoryPlan plan = plan_memory(schedule);
  std::vector<std::set<int>> before(schedule.groups.size());
  std::vector<std::vector<int>> writers(schedule.buffers.size()), users(schedule.buffers.size());
  for (int i = 0; i < std::ssize(schedule.groups); ++i) {
    for (const int earlier : plan.dependencies[i])
      before[i].insert(earlier), before[i].insert(before[earlier].begin(), before[earlier].end());
    for (const View* view : schedule.groups[i].inputs()) {
      if (view->constant) continue;
      users[view->buffer].push_back(i);
      for (const int writer : writers[view->buffer]) EXPECT_TRUE(before[i].contains(writer));
    }
    for (const View* view : schedule.groups[i].outputs())
      writers[view->buffer].push_back(i), users[view->buffer].push_back(i);
  }
  const auto start = [&](size_t buffer) { return plan.buffers[buffer].offset_bytes.constant(); };
  const auto end = [&](size_t buffer) { return start(buffer) + schedule.buffers[buffer].bytes; };
  for (size_t a = 0; a < writers.size(); ++a)
    for (size_t b = 0; b < writers.size(); ++b) {
      if (writers[a].empty() || writers[b].empty() || writers[a][0] >= writers[b][0]) continue;
      EXPECT_LE(std::max(end(a), end(b)), plan.arena_bytes);
      if (std::max(start(a), start(b)) >= std::min(end(a), end(b))) continue;
      for (const int user : users[a])
        for (const int writer : writers[b])
          EXPECT_TRUE(before[writer].contains(user)) << "buffers " << a << " and " << b;
    }
}

}  // namespace tenon::testing
