#include "trace/tracer.h"

#include <cupti_driver_cbid.h>
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "base/thread.h"
#include "driver/profiler.h"
#include "trace/cupti_api.h"
#include "trace/log.h"
#include "trace/records.h"
#include "trace/spool.h"

namespace tenon::trace {
namespace {

/// About 5,000 kernels. A crash loses the buffers that are being filled.
constexpr size_t kBufferBytes = size_t{1} << 20;
/// Past this CUPTI gets none, and counts the records that it drops.
constexpr size_t kMostBuffers = 512;
constexpr auto kFlushPeriod = std::chrono::milliseconds(100);

/// Spare buffers are kept, since a new one costs the launching thread a page fault every 4 kB.
class BufferPool {
 public:
  uint8_t* take() {
    const std::lock_guard lock(mutex_);
    if (spare_count_ > 0) return spare_[--spare_count_];
    auto* buffer = made_ < kMostBuffers ? static_cast<uint8_t*>(std::malloc(kBufferBytes)) : nullptr;
    made_ += buffer != nullptr ? 1 : 0;
    return buffer;
  }
  void give_back(uint8_t* buffer) {
    const std::lock_guard lock(mutex_);
    if (buffer != nullptr && spare_count_ < spare_.size()) spare_[spare_count_++] = buffer;
  }

 private:
  std::mutex mutex_;
  std::array<uint8_t*, kMostBuffers> spare_ = {};
  size_t spare_count_ = 0;
  size_t made_ = 0;
};

struct Tracer {
  pid_t process = getpid();
  std::vector<CUpti_ActivityKind> kinds = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                                           CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET};
  std::atomic<bool> subscribed = false;
  std::atomic<bool> recording = false;
  std::atomic<bool> has_context = false;
  BufferPool buffers;

  /// Guards the next three. It is never held over a flush, which delivers buffers.
  std::mutex mutex;
  RecordReader reader;
  std::vector<std::unique_ptr<Sink>> sinks;
  bool ending = false;

  std::condition_variable ends;
  std::thread flusher;
};

/// CUPTI's callbacks take no argument of ours. It is never destroyed, since they come until the process is gone.
Tracer& tracer() {
  static auto* const instance = new Tracer;
  return *instance;
}

template <class Tell>
void tell_sinks(Tell tell) {
  const std::lock_guard lock(tracer().mutex);
  for (const auto& sink : tracer().sinks) tell(*sink);
}

/// No exception may reach CUPTI or the program.
template <class Work>
void guarded(Work work) noexcept {
  try {
    work();
  } catch (const std::exception& error) {
    if (tracer().sinks.empty()) complain(error.what());
    tell_sinks([&](Sink& sink) { sink.add_failure(error.what()); });
  }
}

void count_dropped() {
  size_t dropped = 0;
  if (cupti().cuptiActivityGetNumDroppedRecords(nullptr, 0, &dropped) == CUPTI_SUCCESS && dropped > 0)
    tell_sinks([&](Sink& sink) { sink.add_lost(dropped); });
}

void on_buffer_wanted(uint8_t** buffer, size_t* bytes, size_t* most_records) {
  *buffer = tracer().buffers.take();
  *bytes = *buffer != nullptr ? kBufferBytes : 0;
  *most_records = 0;
}

void on_buffer_filled(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*bytes*/, size_t used) {
  guarded([&] {
    count_dropped();
    const std::lock_guard lock(tracer().mutex);
    uint64_t lost = 0;
    const std::vector<Event> events = tracer().reader.read({buffer, used}, lost);
    for (const auto& sink : tracer().sinks) {
      sink->add_events(events, tracer().reader.names());
      if (lost > 0) sink->add_lost(lost);
    }
  });
  tracer().buffers.give_back(buffer);
}

void set_recording(bool on) {
  if (tracer().recording.exchange(on) == on) return;
  for (const CUpti_ActivityKind kind : tracer().kinds) {
    if (on)
      TENON_CUPTI(cuptiActivityEnable, kind);
    else
      TENON_CUPTI(cuptiActivityDisable, kind);
  }
}

/// CUPTI's own thread delivers only full buffers, which a slow program may never have before it crashes.
void flush_now_and_then() {
  std::unique_lock lock(tracer().mutex);
  while (!tracer().ends.wait_for(lock, kFlushPeriod, [] { return tracer().ending; })) {
    lock.unlock();
    if (tracer().has_context) cupti().cuptiActivityFlushAll(0);
    guarded([] { tell_sinks([](Sink& sink) { sink.add_events({}, tracer().reader.names()); }); });
    lock.lock();
  }
}

void start_flusher() {
  // The thread must take none of the program's signals.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  guarded([] { tracer().flusher = start_thread(flush_now_and_then, "Let the program start fewer"); });
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

/// A child of fork inherits the exit handlers, but neither the threads nor the right to the records.
bool is_traced_process() { return getpid() == tracer().process; }

void stop_flusher() {
  if (!is_traced_process() || !tracer().flusher.joinable()) return;
  {
    const std::lock_guard lock(tracer().mutex);
    tracer().ending = true;
  }
  tracer().ends.notify_all();
  tracer().flusher.join();
  if (tracer().has_context) cupti().cuptiActivityFlushAll(0);
}

void finish() {
  if (!is_traced_process()) return;
  guarded([] {
    stop_flusher();
    if (tracer().subscribed) {
      cupti().cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
      count_dropped();
    }
    tell_sinks([](Sink& sink) { sink.finish(tracer().reader.names()); });
  });
}

void add_context(CUcontext context) {
  // Exit handlers run last to first, so this one runs before those that the driver has registered by now.
  if (!tracer().has_context.exchange(true)) std::atexit([] { guarded(stop_flusher); });
  uint32_t number = 0;
  uint32_t device = 0;
  if (cupti().cuptiGetContextId(context, &number) != CUPTI_SUCCESS ||
      cupti().cuptiGetDeviceId(context, &device) != CUPTI_SUCCESS)
    return;
  const TracedGpu gpu = describe_gpu(device);
  tell_sinks([&](Sink& sink) { sink.add_context(number, gpu); });
}

void on_callback(void* /*ours*/, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  guarded([&] {
    if (domain == CUPTI_CB_DOMAIN_RESOURCE) return add_context(static_cast<const CUpti_ResourceData*>(data)->context);
    if (domain == CUPTI_CB_DOMAIN_STATE) {
      const char* message = static_cast<const CUpti_StateData*>(data)->notification.message;
      throw std::runtime_error(std::string("CUPTI stopped tracing: ") + (message != nullptr ? message : "no reason"));
    }
    const bool entering = static_cast<const CUpti_CallbackData*>(data)->callbackSite == CUPTI_API_ENTER;
    if (id == CUPTI_DRIVER_TRACE_CBID_cuProfilerStart) {
      if (!entering) set_recording(true);
    } else if (entering) {
      cupti().cuptiActivityFlushAll(0);
      if (id == CUPTI_DRIVER_TRACE_CBID_cuProfilerStop) set_recording(false);
    }
  });
}

void subscribe() {
  CUpti_SubscriberHandle subscriber = nullptr;
  TENON_CUPTI(cuptiSubscribe, &subscriber, on_callback, nullptr);
  TENON_CUPTI(cuptiEnableCallback, 1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED);
  for (const CUpti_CallbackId id :
       {CUPTI_DRIVER_TRACE_CBID_cuProfilerStart, CUPTI_DRIVER_TRACE_CBID_cuProfilerStop,
        CUPTI_DRIVER_TRACE_CBID_cuDevicePrimaryCtxReset, CUPTI_DRIVER_TRACE_CBID_cuDevicePrimaryCtxReset_v2})
    TENON_CUPTI(cuptiEnableCallback, 1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
  // The first releases of CUPTI 12 lack this one.
  cupti().cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR);
  TENON_CUPTI(cuptiActivityRegisterCallbacks, on_buffer_wanted, on_buffer_filled);
  tracer().subscribed = true;
}

uint64_t now_ns() {
  try {
    uint64_t time = 0;
    cupti().cuptiGetTimestamp(&time);
    return time;
  } catch (const std::exception&) {
    return 0;  // Subscribing reports it, once there is a log.
  }
}

void start() {
  const bool host = std::getenv(kHostVariable) != nullptr;
  bool paused = std::getenv(kPausedVariable) != nullptr;
  if (const char* folder = std::getenv(kSpoolVariable)) tracer().sinks.push_back(open_spool(folder));
  if (profile_switch("")) {
    LogOptions options = log_options_from_environment();
    paused |= !options.enabled_on_start;
    tracer().sinks.push_back(open_log(std::move(options), now_ns()));
  }
  if (tracer().sinks.empty()) return;
  if (host || profile_switch(""))
    tracer().kinds.insert(tracer().kinds.end(), {CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_ACTIVITY_KIND_RUNTIME});
  if (host) tracer().kinds.push_back(CUPTI_ACTIVITY_KIND_MARKER);
  guarded([&] {
    subscribe();
    set_recording(!paused);
    start_flusher();
  });
  // After CUPTI has registered its own handlers, so that this one runs before them.
  std::atexit(finish);
}

}  // namespace

void start_tracing() noexcept {
  // Not call_once: CUPTI may start the driver, which then calls this again.
  static std::atomic<bool> started = false;
  if (!started.exchange(true)) guarded(start);
}

int start_nvtx(void* get_export_table) noexcept {
  // A program may use NVTX before CUDA, or without it, and CUPTI 13.2 crashes where there is no driver.
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) return 0;
  start_tracing();
  try {
    void* function = dlsym(cupti().library, "InitializeInjectionNvtx2");
    return function != nullptr ? reinterpret_cast<int (*)(void*)>(function)(get_export_table) : 0;
  } catch (const std::exception&) {
    return 0;
  }
}

}  // namespace tenon::trace
