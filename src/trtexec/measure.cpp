#include "trtexec/measure.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <list>
#include <thread>

#include "pipeline/stopwatch.h"
#include "runtime/timing.h"

namespace tenon::trtexec {
namespace {

void wait_ms(double ms) { std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(ms)); }

/// Says when the warm-up and the measurement are over.
class Pace {
 public:
  explicit Pace(const RunOptions& options) : options_(options) {}

  double now_ms() const { return watch_.milliseconds(); }

  /// Call it before each round. False when there have been enough.
  bool next_round() {
    if (rounds_ > 0 && options_.idle_ms > 0) wait_ms(options_.idle_ms);
    ++rounds_;
    const double now = now_ms();
    if (options_.duration_s < 0 || now < options_.warm_up_ms) return true;
    if (measured_++ == 0) first_measured_ms_ = now;
    return measured_ <= options_.iterations || now - first_measured_ms_ < 1000 * options_.duration_s;
  }
  bool is_measuring() const { return measured_ > 0; }

 private:
  const RunOptions& options_;
  Stopwatch watch_;
  int64_t rounds_ = 0, measured_ = 0;
  double first_measured_ms_ = 0;
};

struct Timer {
  Timer(int device, bool sleeps) : start(device), end(device, sleeps) {}
  Interval read(const Event& origin) const { return {start.milliseconds_since(origin), end.milliseconds_since(start)}; }

  Event start, end;
};

/// A context with two runs in flight, so that the GPU never waits for the host.
class Lane {
 public:
  Lane(const Engine& engine, const TensorMap& inputs, const RunOptions& options)
      : transfers_(options.transfers),
        context_(engine),
        uploads_(engine.device()),
        compute_(engine.device()),
        downloads_(engine.device()) {
    const int device = engine.device();
    const bool sleeps = !options.spin_wait;
    for (int i = 0; i < 2; ++i) {
      slots_.push_back({{device, sleeps}, {device, sleeps}, {device, sleeps}});
      if (i > 0 && !transfers_) continue;
      Slot& slot = slots_.back();
      slot.buffers = upload_ports(context_, inputs);
      if (transfers_)
        slot.inputs = host_twins(device, slot.buffers.inputs), slot.outputs = host_twins(device, slot.buffers.outputs);
      // The first run makes the graph.
      enqueue(context_, slot.buffers, compute_.handle());
      compute_.synchronize();
    }
  }

  void start_run(const Pace& pace, const Event& origin) {
    Slot& slot = slots_[started_++ % slots_.size()];
    collect(slot, origin);
    if (transfers_) {
      slot.upload.start.record(uploads_.handle());
      for (size_t i = 0; i < slot.inputs.size(); ++i)
        slot.buffers.inputs[i].upload_async(slot.inputs[i].span(), uploads_.handle());
      slot.upload.end.record(uploads_.handle());
      slot.upload.end.hold(compute_.handle());
    }
    slot.compute.start.record(compute_.handle());
    const double before = pace.now_ms();
    enqueue(context_, (transfers_ ? slot : slots_.front()).buffers, compute_.handle());
    slot.enqueue = {before, pace.now_ms() - before};
    slot.compute.end.record(compute_.handle());
    if (transfers_) {
      slot.compute.end.hold(downloads_.handle());
      slot.download.start.record(downloads_.handle());
      for (size_t i = 0; i < slot.outputs.size(); ++i)
        slot.buffers.outputs[i].download_async(slot.outputs[i].span(), downloads_.handle());
      slot.download.end.record(downloads_.handle());
    }
    slot.is_measured = pace.is_measuring();
  }

  void finish(const Event& origin, Measurement& all) {
    for (Slot& slot : slots_) collect(slot, origin);
    all.runs.insert(all.runs.end(), runs_.begin(), runs_.end());
    all.warm_up_runs += static_cast<int64_t>(started_ - runs_.size());
  }

 private:
  struct Slot {
    Timer upload, compute, download;
    PortBuffers buffers;
    std::vector<PinnedBuffer> inputs, outputs;
    Interval enqueue;
    std::optional<bool> is_measured;  ///< Set while a run is in flight.
  };

  void collect(Slot& slot, const Event& origin) {
    if (!slot.is_measured) return;
    (transfers_ ? slot.download : slot.compute).end.synchronize();
    if (*slot.is_measured) {
      const Interval compute = slot.compute.read(origin);
      runs_.push_back({slot.enqueue, transfers_ ? slot.upload.read(origin) : Interval{compute.start_ms}, compute,
                       transfers_ ? slot.download.read(origin) : Interval{compute.end_ms()}});
    }
    slot.is_measured.reset();
  }

  bool transfers_;
  Context context_;
  Stream uploads_, compute_, downloads_;
  std::vector<Slot> slots_;
  size_t started_ = 0;
  std::vector<RunTimes> runs_;
};

Measurement on_gpu(const Engine& engine, const TensorMap& inputs, const RunOptions& options) {
  std::list<Lane> lanes;
  for (int i = 0; i < options.streams; ++i) lanes.emplace_back(engine, inputs, options);
  const Stream stream(engine.device());
  Event origin(engine.device());
  origin.record(stream.handle());
  origin.synchronize();
  const auto drive = [&origin](Pace pace, std::list<Lane>::iterator first, std::list<Lane>::iterator end) {
    while (pace.next_round())
      for (auto lane = first; lane != end; ++lane) lane->start_run(pace, origin);
  };
  const Pace pace(options);
  if (options.threads) {
    std::vector<std::future<void>> threads;
    for (auto lane = lanes.begin(); lane != lanes.end(); ++lane)
      threads.push_back(std::async(std::launch::async, drive, pace, lane, std::next(lane)));
    for (std::future<void>& thread : threads) thread.get();
  } else {
    drive(pace, lanes.begin(), lanes.end());
  }
  Measurement all;
  for (Lane& lane : lanes) lane.finish(origin, all);
  std::ranges::stable_sort(all.runs, {}, [](const RunTimes& run) { return run.upload.start_ms; });
  return all;
}

Measurement on_cpu(Executor& executor, const TensorMap& inputs, const RunOptions& options) {
  Measurement all;
  for (Pace pace(options); pace.next_round();) {
    const double start = pace.now_ms();
    executor.run(inputs);
    const Interval compute = {start, pace.now_ms() - start};
    if (pace.is_measuring())
      all.runs.push_back({{start}, {start}, compute, {compute.end_ms()}});
    else
      ++all.warm_up_runs;
  }
  return all;
}

}  // namespace

Measurement measure(Executor& executor, const TensorMap& inputs, const RunOptions& options) {
  wait_ms(options.sleep_ms);
  return executor.engine() ? on_gpu(*executor.engine(), inputs, options) : on_cpu(executor, inputs, options);
}

}  // namespace tenon::trtexec
