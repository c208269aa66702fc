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
  /// How many of a task's best estimates are tried. A chain, whose kernels take longer to compile, gets half as many.
  /// In a model of many different layers, those that take the least time get fewer.
  int shortlist = 8;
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

struct TimedVariant {
  std::string variant;
  double us = 0;
};

/// How a group's trial ended.
struct Standing {
  std::string contest;  ///< The same for groups that were tuned as one, and empty if there was no trial.
  /// The candidates that were nearly as quick as the winner, in their order. They may be quicker among other kernels.
  std::vector<TimedVariant> rivals;
};

/// The launch of the candidate of that variant, which must be one of the group's.
Launch launch_of(const Group& group, const Target& target, const TimedVariant& timed);

/// One launch for each group. Those that were timed are in `kernels`. Groups that differ only in their weights are
/// tuned once. A group of several tasks for which no candidate will do gets an empty launch that is expected to take
/// for ever.
std::vector<Launch> choose_kernels(std::span<const Group> groups, const Target& target, KernelStore& kernels,
                                   const TuneOptions& options, std::vector<Standing>* standings = nullptr);

/// Passes over the empty ones.
void compile_launches(std::span<const Launch> launches, KernelStore& kernels, const Progress& progress = {});

}  // namespace tenon
