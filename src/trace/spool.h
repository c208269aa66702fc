// How traced processes hand their events to `tenon profile`: each appends to a file of its own in one folder. Both
// sides are of one build, so the files hold structs as they lie in memory.
#pragma once

#include <memory>

#include "trace/sink.h"

namespace tenon::trace {

// What `tenon profile` sets for the trace library.
constexpr const char* kSpoolVariable = "TENON_TRACE_SPOOL";
constexpr const char* kHostVariable = "TENON_TRACE_HOST";
constexpr const char* kPausedVariable = "TENON_TRACE_PAUSED";
constexpr const char* kFoldersVariable = "TENON_TRACE_FOLDERS";

constexpr std::string_view kSpoolPrefix = "process-";

/// Rewritten in place after each append, so that it is right after a crash and on a full disk.
struct SpoolHeader {
  uint64_t valid_bytes = 0;
  uint64_t lost = 0;
  int32_t process = 0;
  int32_t write_error = 0;
  uint32_t finished = 0;
  std::array<char, 36> program = {};  ///< Ends in NUL.
};

/// Followed by its bytes.
struct SpoolChunk {
  enum class Holds : uint32_t { kName, kGpu, kEvents, kFailure };
  Holds holds = Holds::kName;
  uint32_t bytes = 0;
  uint64_t start_ns = 0;  ///< Of the first of its events, which are in order.
};

std::unique_ptr<Sink> open_spool(const std::string& folder);

}  // namespace tenon::trace
