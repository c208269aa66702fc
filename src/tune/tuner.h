#pragma once

#include <optional>

#include "base/cache.h"
#include "kernels/task/group.h"
#include "tune/kernel_store.h"

namespace tenon {

struct TuneOptions {
  /// The GPU to check and time candidates on. Without it the cost model chooses.
  std::optional<int> device;
  Cache timings{""};
  /// How many of a group's best estimates are tried.
  int shortlist = 12;
  /// If a group has candidates of the family or the method of this name, it gets one of those.
  std::string family;
  Progress progress;
  /// Hears of a candidate that gave a wrong result and was passed over. May be empty.
  std::function<void(std::string_view message)> notice;
  /// Hears each candidate's estimate and time. May be empty.
  std::function<void(std::string_view line)> log;
  /// If it is not empty, each timing is appended to this file, as tune/record.h says.
  std::string record_file;
};

/// One launch for each group, compiled into `kernels`. Groups that differ only in their weights are tuned once. A group
/// of several tasks for which no candidate will do gets an empty launch that is expected to take for ever.
std::vector<Launch> choose_kernels(std::span<const Group> groups, const Target& target, KernelStore& kernels,
                                   const TuneOptions& options);

}  // namespace tenon
