#pragma once

#include <span>
#include <string>

#include "trace/event.h"

namespace tenon::trace {

/// Where a traced process puts what it sees. Calls come one at a time.
class Sink {
 public:
  virtual ~Sink() = default;
  virtual void add_context(uint32_t context, const TracedGpu& gpu) = 0;
  /// `events` are in order of their start. It is also called with none, as time passes.
  virtual void add_events(std::span<const Event> events, const Names& names) = 0;
  /// Records that will never arrive.
  virtual void add_lost(uint64_t count) = 0;
  /// Why tracing did not start, or stopped.
  virtual void add_failure(const std::string& message) = 0;
  /// The process is about to end.
  virtual void finish(const Names& names) = 0;
};

/// Opens the file, writes at `offset` or else at its end, and closes it, because a traced program may close descriptors
/// that it did not open. Gives zero, or the error's number.
int write_to(const std::string& path, std::string_view bytes, int open_flags, int64_t offset = -1);

}  // namespace tenon::trace
