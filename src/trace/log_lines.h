// The text of the old profiler's log.
#pragma once

#include <optional>

#include "trace/event.h"
#include "trace/log_options.h"

namespace tenon::trace {

/// A kernel, a copy or a memset, with what the log says beside it.
struct LogEntry {
  const Event& event;
  std::string_view name;
  const TracedGpu& gpu;
  uint64_t since_start_ns = 0;
  std::optional<uint64_t> call_ns;
};

/// `context` counts from 0.
std::string log_header(const LogOptions& options, const TracedGpu& gpu, size_t context);
std::string log_line(const LogOptions& options, const LogEntry& entry);
std::string log_warning(std::string_view message);

}  // namespace tenon::trace
