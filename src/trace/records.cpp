// From 12.0 to 13.5, each new version of these records has only added fields at the end. So all are read as CUDA 12.0
// declared them, and CUPTI itself steps from one to the next.
#include "trace/records.h"

#include <algorithm>
#include <optional>

#include "base/format.h"
#include "trace/cupti_api.h"

namespace tenon::trace {
namespace {

constexpr size_t kMostOpenRanges = size_t{1} << 18;

template <class Record>
const Record& as(const CUpti_Activity* record) {
  return *reinterpret_cast<const Record*>(record);
}

template <class Record>
Event on_gpu(const Record& record, Activity activity) {
  return {.start_ns = record.start,
          .end_ns = record.end,
          .device = record.deviceId,
          .context = record.contextId,
          .lane = record.streamId,
          .correlation = record.correlationId,
          .graph = record.graphId,
          .activity = activity};
}

Event kernel_event(const CUpti_ActivityKernel9& record, Names& names) {
  Event event = on_gpu(record, Activity::kKernel);
  event.name = names.add(record.name != nullptr ? record.name : "(unnamed)");
  const auto sizes = [](uint32_t x, uint32_t y, uint32_t z) { return std::array{x, y, z}; };
  event.grid = sizes(record.gridX, record.gridY, record.gridZ);
  event.block = sizes(record.blockX, record.blockY, record.blockZ);
  event.static_shared_bytes = record.staticSharedMemory;
  event.dynamic_shared_bytes = record.dynamicSharedMemory;
  event.registers = record.registersPerThread;
  event.cache_requested = record.cacheConfig.config.requested;
  event.cache_executed = record.cacheConfig.config.executed;
  return event;
}

template <class Record>
Event copy_event(const Record& record, Names& names) {
  // By CUpti_ActivityMemcpyKind. A stands for a CUDA array, and P for a peer GPU.
  constexpr auto kRoutes = std::to_array<std::string_view>(
      {"Other", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"});
  const std::string_view route = kRoutes[record.copyKind < kRoutes.size() ? record.copyKind : 0];
  Event event = on_gpu(record, Activity::kCopy);
  event.bytes = record.bytes;
  event.asynchronous = (record.flags & CUPTI_ACTIVITY_FLAG_MEMCPY_ASYNC) != 0;
  if (route.starts_with('H') != route.ends_with('H'))
    event.direction = route.starts_with('H') ? Direction::kToDevice : Direction::kToHost;
  const auto has = [&](uint8_t memory) { return record.srcKind == memory || record.dstKind == memory; };
  if (has(CUPTI_ACTIVITY_MEMORY_KIND_PINNED)) event.host_memory = HostMemory::kPinned;
  if (has(CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE)) event.host_memory = HostMemory::kPageable;
  event.name =
      names.add(std::string(route) + std::array{"", " pageable", " pinned"}.at(static_cast<size_t>(event.host_memory)));
  return event;
}

Event call_event(const CUpti_ActivityAPI& record, Names& names) {
  const char* name = nullptr;
  cupti().cuptiGetCallbackName(
      record.kind == CUPTI_ACTIVITY_KIND_DRIVER ? CUPTI_CB_DOMAIN_DRIVER_API : CUPTI_CB_DOMAIN_RUNTIME_API, record.cbid,
      &name);
  const std::string_view text = name != nullptr ? name : "(unnamed)";
  return {.start_ns = record.start,
          .end_ns = record.end,
          .name = names.add(text.substr(0, text.find('_'))),  // Without its revision, such as _v7000.
          .lane = record.threadId,
          .correlation = record.correlationId,
          .activity = Activity::kCall};
}

/// The whole range, once both its ends are known. They may come in either order.
std::optional<Event> range_event(const CUpti_ActivityMarker2& record, Names& names,
                                 std::unordered_map<uint32_t, Event>& open, uint64_t& lost) {
  if ((record.flags & (CUPTI_ACTIVITY_FLAG_MARKER_START | CUPTI_ACTIVITY_FLAG_MARKER_END)) == 0) return std::nullopt;
  const auto [entry, first] = open.try_emplace(record.id, Event{.activity = Activity::kRange});
  Event& range = entry->second;
  if ((record.flags & CUPTI_ACTIVITY_FLAG_MARKER_START) != 0) {
    range.start_ns = record.timestamp;
    range.name = names.add(record.name != nullptr ? record.name : "(unnamed)");
    range.lane = record.objectId.pt.threadId;
  } else {
    range.end_ns = record.timestamp;
  }
  if (first && open.size() <= kMostOpenRanges) return std::nullopt;
  lost += first ? 1 : 0;
  const Event whole = range;
  open.erase(entry);
  return first ? std::nullopt : std::optional(whole);
}

}  // namespace

std::vector<Event> RecordReader::read(std::span<uint8_t> buffer, uint64_t& lost) {
  std::vector<Event> events;
  CUpti_Activity* record = nullptr;
  while (!buffer.empty()) {
    const CUptiResult result = cupti().cuptiActivityGetNextRecord(buffer.data(), buffer.size(), &record);
    if (result != CUPTI_SUCCESS) {
      // A forced flush may end in a record that is half written.
      lost += result == CUPTI_ERROR_MAX_LIMIT_REACHED ? 0 : 1;
      break;
    }
    switch (record->kind) {
      case CUPTI_ACTIVITY_KIND_KERNEL:
      case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
        events.push_back(kernel_event(as<CUpti_ActivityKernel9>(record), names_));
        break;
      case CUPTI_ACTIVITY_KIND_MEMCPY:
        events.push_back(copy_event(as<CUpti_ActivityMemcpy5>(record), names_));
        events.back().runtime_correlation = as<CUpti_ActivityMemcpy5>(record).runtimeCorrelationId;
        break;
      case CUPTI_ACTIVITY_KIND_MEMCPY2:
        events.push_back(copy_event(as<CUpti_ActivityMemcpyPtoP4>(record), names_));
        break;
      case CUPTI_ACTIVITY_KIND_MEMSET:
        events.push_back(on_gpu(as<CUpti_ActivityMemset4>(record), Activity::kMemset));
        events.back().bytes = as<CUpti_ActivityMemset4>(record).bytes;
        events.back().name = names_.add("memset");
        break;
      case CUPTI_ACTIVITY_KIND_DRIVER:
      case CUPTI_ACTIVITY_KIND_RUNTIME: events.push_back(call_event(as<CUpti_ActivityAPI>(record), names_)); break;
      case CUPTI_ACTIVITY_KIND_MARKER:
        if (const auto range = range_event(as<CUpti_ActivityMarker2>(record), names_, open_ranges_, lost))
          events.push_back(*range);
        break;
      default: break;
    }
  }
  // A call that has no times is one that tracing began or ended in.
  std::erase_if(events, [&](const Event& event) {
    const bool untimed = event.start_ns == 0 || event.end_ns < event.start_ns;
    lost += untimed && event.on_gpu() ? 1 : 0;
    return untimed;
  });
  // Of two that start together the longer comes first, as it holds the other.
  std::ranges::sort(events, [](const Event& a, const Event& b) {
    return a.start_ns != b.start_ns ? a.start_ns < b.start_ns : a.end_ns > b.end_ns;
  });
  return events;
}

}  // namespace tenon::trace
