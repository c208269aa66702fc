#pragma once

#include <optional>

#include "base/cache.h"
#include "tune/kernel_store.h"

namespace tenon {

struct TuneOptions {
  /// The GPU to check and time candidates on. Without it the cost model chooses.
  std::optional<int> device;
  Cache timings{""};
  /// How many of a task's best estimates are tried.
  int shortlist = 12;
  /// If a task has candidates whose variant begins with this word, it gets one of those.
  std::string family;
  Progress progress;
  /// Hears of a candidate that gave a wrong result and was passed over. May be empty.
  std::function<void(std::string_view message)> notice;
  /// Hears each candidate's estimate and time. May be empty.
  std::function<void(std::string_view line)> log;
};

/// One launch for each task, compiled into `kernels`. Tasks that differ only in their weights are tuned once.
std::vector<Launch> choose_kernels(std::span<const Task> tasks, const Target& target, KernelStore& kernels,
                                   const TuneOptions& options);

}  // namespace tenon
