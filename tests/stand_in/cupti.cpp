// A stand-in for CUPTI, chosen with TENON_CUPTI. A test's program says what happened through the stand_in_ functions,
// and the stand-in driver's launches are reported at exit. Like CUPTI it keeps only the kinds that are enabled, asks
// for buffers, hands them back when they are full or flushed, and counts what it drops.
//
//   TENON_STAND_IN_CUPTI_VERSION  130000; before it the kernel records are of version 9, and from 130200 on they grow
//   TENON_STAND_IN_CUPTI_BUSY     Another profiler has subscribed
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>
#include <string>

#include "stand_in/control.h"

#pragma GCC visibility push(default)
#include <cupti_activity.h>
#include <cupti_driver_cbid.h>
#include <cupti_version.h>
#pragma GCC visibility pop

namespace {

constexpr uint64_t kEpochNs = 0x18'0000'0000'0000;

struct State {
  std::recursive_mutex mutex;
  CUpti_CallbackFunc callback = nullptr;
  std::set<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>> callbacks;
  std::set<CUpti_ActivityKind> kinds;
  std::set<std::string> names;
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  uint8_t* buffer = nullptr;
  size_t size = 0;
  size_t used = 0;
  size_t dropped = 0;
  uint32_t context = 0;
};

State& state() {
  static auto* const instance = new State;
  return *instance;
}

uint32_t version() {
  static const char* const text = std::getenv("TENON_STAND_IN_CUPTI_VERSION");
  return text != nullptr ? std::atoi(text) : 130000;
}

size_t bytes_of(CUpti_ActivityKind kind) {
  if (kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) return sizeof(CUpti_ActivityMemcpyPtoP4);
  if (version() < 130000) return sizeof(CUpti_ActivityKernel9);
  return version() < 130200 ? sizeof(CUpti_ActivityKernel10) : sizeof(CUpti_ActivityKernel11);
}

void hand_back() {
  if (state().buffer != nullptr) state().complete(nullptr, 0, state().buffer, state().size, state().used);
  state().buffer = nullptr;
  state().size = state().used = 0;
}

template <class Record>
void add(const Record& record) {
  const std::lock_guard lock(state().mutex);
  if (!state().kinds.contains(record.kind)) return;
  const size_t bytes = bytes_of(record.kind);
  if (state().used + bytes > state().size) {
    hand_back();
    size_t most_records = 0;
    state().request(&state().buffer, &state().size, &most_records);
  }
  if (state().buffer == nullptr) {
    ++state().dropped;
    return;
  }
  std::memcpy(state().buffer + state().used, &record, std::min(bytes, sizeof record));
  state().used += bytes;
}

template <class Record>
Record on_gpu(CUpti_ActivityKind kind, uint64_t start, uint64_t end, uint32_t stream, uint32_t correlation) {
  Record record = {.kind = kind};
  record.start = end != 0 ? kEpochNs + start : 0, record.end = end != 0 ? kEpochNs + end : 0;
  record.contextId = state().context, record.deviceId = state().context / 100;
  record.streamId = stream, record.correlationId = correlation;
  return record;
}

void notify(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  if (state().callbacks.contains({domain, id})) state().callback(nullptr, domain, id, data);
}

template <class Change>
CUptiResult locked(Change change) {
  const std::lock_guard lock(state().mutex);
  change(state());
  return CUPTI_SUCCESS;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

/// Later records are of this context, whose device is its hundreds.
void stand_in_context(uint64_t number) {
  state().context = number;
  const CUpti_ResourceData data = {.context = reinterpret_cast<CUcontext>(number)};
  notify(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED, &data);
}

/// `count` of them, each as long after the one before as it lasts. An `end` of 0 stands for one that has not run.
void stand_in_kernel(const char* name, uint64_t start, uint64_t end, uint64_t stream, uint64_t correlation,
                     uint64_t count) {
  auto record = on_gpu<CUpti_ActivityKernel11>(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, start, end, stream, correlation);
  record.name = state().names.emplace(name).first->c_str();
  record.gridX = 32, record.gridY = 2, record.gridZ = 3, record.blockX = 128, record.blockY = 2, record.blockZ = 1;
  record.registersPerThread = 64, record.staticSharedMemory = 16, record.dynamicSharedMemory = 1024;
  record.cacheConfig.config.requested = 1, record.cacheConfig.config.executed = 2;
  for (uint64_t i = 0; i < count; ++i, record.start += 2 * (end - start), record.end += 2 * (end - start)) add(record);
}

void stand_in_copy(uint64_t to_host, uint64_t pinned, uint64_t bytes, uint64_t start, uint64_t end, uint64_t stream,
                   uint64_t correlation) {
  auto record = on_gpu<CUpti_ActivityMemcpy6>(CUPTI_ACTIVITY_KIND_MEMCPY, start, end, stream, correlation);
  record.copyKind = to_host != 0 ? CUPTI_ACTIVITY_MEMCPY_KIND_DTOH : CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
  record.srcKind = record.dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
  (to_host != 0 ? record.dstKind : record.srcKind) =
      pinned != 0 ? CUPTI_ACTIVITY_MEMORY_KIND_PINNED : CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
  record.flags = pinned != 0 ? CUPTI_ACTIVITY_FLAG_MEMCPY_ASYNC : 0;
  record.bytes = bytes;
  add(record);
}

void stand_in_memset(uint64_t bytes, uint64_t start, uint64_t end) {
  auto record = on_gpu<CUpti_ActivityMemset4>(CUPTI_ACTIVITY_KIND_MEMSET, start, end, 7, 0);
  record.bytes = bytes;
  add(record);
}

void stand_in_call(uint64_t start, uint64_t end, uint64_t correlation) {
  add(CUpti_ActivityAPI{CUPTI_ACTIVITY_KIND_RUNTIME, 1, kEpochNs + start, kEpochNs + end, 0, 55,
                        static_cast<uint32_t>(correlation)});
}

/// The start of an NVTX range, or without a name its end.
void stand_in_mark(const char* name, uint64_t time, uint64_t id) {
  CUpti_ActivityMarker2 record = {CUPTI_ACTIVITY_KIND_MARKER,
                                  name != nullptr ? CUPTI_ACTIVITY_FLAG_MARKER_START : CUPTI_ACTIVITY_FLAG_MARKER_END,
                                  kEpochNs + time, static_cast<uint32_t>(id)};
  record.objectId.pt.threadId = 55;
  record.name = name != nullptr ? state().names.emplace(name).first->c_str() : nullptr;
  add(record);
}

void stand_in_profiler(uint64_t start) {
  for (const CUpti_ApiCallbackSite site : {CUPTI_API_ENTER, CUPTI_API_EXIT}) {
    const CUpti_CallbackData data = {site};
    notify(CUPTI_CB_DOMAIN_DRIVER_API,
           start != 0 ? CUPTI_DRIVER_TRACE_CBID_cuProfilerStart : CUPTI_DRIVER_TRACE_CBID_cuProfilerStop, &data);
  }
}

void stand_in_drop(uint64_t count) {
  locked([&](State& state) { state.dropped += count; });
}

CUptiResult cuptiGetVersion(uint32_t* number) {
  *number = version();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult /*result*/, const char** /*text*/) { return CUPTI_ERROR_UNKNOWN; }

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain /*domain*/, uint32_t /*id*/, const char** name) {
  *name = "cudaLaunchKernel_v7000";
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t* time) {
  *time = kEpochNs;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetContextId(CUcontext context, uint32_t* id) {
  *id = reinterpret_cast<uintptr_t>(context);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t* id) {
  *id = reinterpret_cast<uintptr_t>(context) / 100;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* /*subscriber*/, CUpti_CallbackFunc callback, void* /*data*/) {
  if (state().callback != nullptr || std::getenv("TENON_STAND_IN_CUPTI_BUSY") != nullptr)
    return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  state().callback = callback;
  tenon::stand_in::control().record_launches = true;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t /*enable*/, CUpti_SubscriberHandle /*subscriber*/, CUpti_CallbackDomain domain,
                                CUpti_CallbackId id) {
  if (domain == CUPTI_CB_DOMAIN_STATE && version() < 22) return CUPTI_ERROR_INVALID_PARAMETER;
  return locked([&](State& state) { state.callbacks.insert({domain, id}); });
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  return locked([&](State& state) { state.request = request, state.complete = complete; });
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  return locked([&](State& state) { state.kinds.insert(kind); });
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  return locked([&](State& state) { state.kinds.erase(kind); });
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
  if (flags == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) {
    uint64_t count = 0;
    for (const tenon::stand_in::LaunchRecord& launch : tenon::stand_in::control().launches) {
      if (++count == 1) stand_in_context(1);
      stand_in_call(count * 10'000, count * 10'000 + 2000, count);
      stand_in_kernel(launch.entry.c_str(), count * 10'000, count * 10'000 + 5000, 7, count, 1);
    }
  }
  return locked([](State& /*state*/) { hand_back(); });
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t used, CUpti_Activity** record) {
  uint8_t* next = *record == nullptr ? buffer : reinterpret_cast<uint8_t*>(*record) + bytes_of((*record)->kind);
  if (next >= buffer + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext /*context*/, uint32_t /*stream*/, size_t* dropped) {
  return locked([&](State& state) { *dropped = state.dropped, state.dropped = 0; });
}
}
#pragma GCC visibility pop
