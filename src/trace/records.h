#pragma once

#include <span>
#include <vector>

#include "trace/event.h"

namespace tenon::trace {

/// Turns CUPTI's buffers into events.
class RecordReader {
 public:
  /// In order of their start. Adds to `lost` the records that have no times, such as a kernel's that still ran when the
  /// program ended.
  std::vector<Event> read(std::span<uint8_t> buffer, uint64_t& lost);
  const Names& names() const { return names_; }

 private:
  Names names_;
  /// The one end seen so far of each NVTX range.
  std::unordered_map<uint32_t, Event> open_ranges_;
};

}  // namespace tenon::trace
