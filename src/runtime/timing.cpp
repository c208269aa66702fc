#include "runtime/timing.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/state.h"

namespace tenon {
namespace {

constexpr int kMostIterations = 100'000'000;
/// How far the host may run ahead of the GPU: enough that the GPU never waits for it.
constexpr int kMostEventsInFlight = 128;

void check(const TimingOptions& options) {
  if (options.iterations < 1 || options.iterations > kMostIterations || options.warm_up < 0)
    fail(ErrorCode::kInvalidArgument, "cannot time {} runs after {} to warm up. Ask for 1 to {} runs",
         options.iterations, options.warm_up, kMostIterations);
}

std::vector<Event> make_events(int device, size_t count) {
  std::vector<Event> events;
  events.reserve(count);
  while (events.size() < count) events.emplace_back(device);
  return events;
}

/// Queues `start(0)` to `start(count - 1)` back to back, and gives the milliseconds of each. The `warm_up` turns before
/// them are numbered from 0 too.
template <class Start>
std::vector<double> time_in_turn(int device, const Stream& stream, int64_t warm_up, int64_t count, Start start) {
  // Turn i lies between events i and i + 1 of a ring.
  std::vector<Event> ring = make_events(device, std::min<int64_t>(count + 1, kMostEventsInFlight));
  std::vector<double> milliseconds;
  const auto collect_one = [&] {
    const Event& end = ring[(milliseconds.size() + 1) % ring.size()];
    end.synchronize();
    milliseconds.push_back(end.milliseconds_since(ring[milliseconds.size() % ring.size()]));
  };
  for (int64_t i = 0; i < warm_up; ++i) start(i);
  ring[0].record(stream.handle());
  for (int64_t i = 1; i <= count; ++i) {
    start(i - 1);
    if (i >= std::ssize(ring)) collect_one();
    ring[i % ring.size()].record(stream.handle());
  }
  while (std::ssize(milliseconds) < count) collect_one();
  return milliseconds;
}

/// Runs a bound program's steps one at a time. The events are nodes of a graph, so that the host's pace plays no part.
class StepTimer {
 public:
  StepTimer(int device, BoundProgram& bound)
      : steps_(bound.steps()), events_(make_events(device, steps_.size() + 1)), graph_(device) {
    CUgraphNode last = graph_.add_record(events_[0], {});
    for (size_t i = 0; i < steps_.size(); ++i) {
      BoundStep& launch = bound.launches()[i];
      last = graph_.add_kernel(launch.shape(), launch.arguments(), {&last, 1}, false);
      last = graph_.add_record(events_[i + 1], {&last, 1});
    }
    graph_.instantiate();
  }

  /// Adds each step's time to its total.
  void run(const Stream& stream, std::vector<double>& milliseconds) {
    graph_.launch(stream.handle());
    stream.synchronize();
    for (size_t i = 0; i < steps_.size(); ++i) milliseconds[steps_[i]] += events_[i + 1].milliseconds_since(events_[i]);
  }

 private:
  std::span<const int> steps_;
  std::vector<Event> events_;
  LaunchGraph graph_;
};

}  // namespace

double median(std::vector<double>& samples) {
  const auto middle = samples.begin() + std::ssize(samples) / 2;
  std::nth_element(samples.begin(), middle, samples.end());
  return *middle;
}

std::vector<PinnedBuffer> host_twins(int device, std::span<const DeviceBuffer> buffers) {
  std::vector<PinnedBuffer> twins;
  for (const DeviceBuffer& buffer : buffers) buffer.download(twins.emplace_back(device, buffer.size()).span());
  return twins;
}

std::vector<double> time_runs(Context& context, PortBuffers& buffers, const TimingOptions& options) {
  check(options);
  Context::State& state = RuntimeAccess::state(context);
  const int device = state.engine.device();
  const DeviceScope scope(device);
  state.bind(buffers);
  std::vector<PinnedBuffer> inputs;
  std::vector<PinnedBuffer> outputs;
  if (options.host_copies) {
    inputs = host_twins(device, buffers.inputs);
    outputs = host_twins(device, buffers.outputs);
  }
  const Stream stream(device);
  const auto run = [&] {
    for (size_t i = 0; i < inputs.size(); ++i) buffers.inputs[i].upload_async(inputs[i].span(), stream.handle());
    state.start(stream.handle());
    for (size_t i = 0; i < outputs.size(); ++i) buffers.outputs[i].download_async(outputs[i].span(), stream.handle());
  };
  if (!state.script) state.bound().prepare();
  return time_in_turn(device, stream, options.warm_up, options.iterations, [&](int64_t) { run(); });
}

std::vector<std::vector<double>> sample_groups(Context& context, const PortBuffers& buffers,
                                               std::span<const size_t> group_of_step, size_t groups,
                                               const TimingOptions& options) {
  check(options);
  Context::State& state = RuntimeAccess::state(context);
  TENON_ASSERT(group_of_step.size() == state.program.steps.size());
  if (state.script) fail(ErrorCode::kUnsupported, "the stages of a network with branches or loops cannot be timed");
  const int device = state.engine.device();
  const DeviceScope scope(device);
  state.bind(buffers);

  // Any other order than the plan's might let one part write over what another has yet to read.
  const std::span<const int> steps = state.bound().steps();
  std::vector<BoundProgram> parts;
  for (auto first = steps.begin(); first != steps.end();) {
    const auto end =
        std::find_if(first, steps.end(), [&](int step) { return group_of_step[step] != group_of_step[*first]; });
    parts.emplace_back(RuntimeAccess::state(state.engine), state.program, std::vector(first, end), state.symbols,
                       state.memory);
    first = end;
  }
  for (BoundProgram& part : parts) part.prepare();

  const Stream stream(device);
  const int64_t count = std::ssize(parts);
  const std::vector<double> turns = time_in_turn(device, stream, options.warm_up * count, options.iterations * count,
                                                 [&](int64_t turn) { parts[turn % count].enqueue(stream.handle()); });
  std::vector samples(groups, std::vector<double>(options.iterations));
  for (size_t turn = 0; turn < turns.size(); ++turn)
    samples.at(group_of_step[parts[turn % count].steps().front()])[turn / count] += turns[turn];
  return samples;
}

std::vector<std::vector<double>> sample_steps(Context& context, const PortBuffers& buffers,
                                              const TimingOptions& options) {
  check(options);
  Context::State& state = RuntimeAccess::state(context);
  const int device = state.engine.device();
  const DeviceScope scope(device);
  state.bind(buffers);
  const Stream stream(device);
  std::optional<StepTimer> whole;
  if (!state.script) whole.emplace(device, state.bound());

  std::vector<double> totals;
  std::vector<std::vector<double>> samples(state.program.steps.size());
  const auto time_segment = [&](BoundProgram& segment) { StepTimer(device, segment).run(stream, totals); };
  for (int run = -options.warm_up; run < options.iterations; ++run) {
    totals.assign(samples.size(), 0);
    if (whole)
      whole->run(stream, totals);
    else
      state.script->run(state.symbols, state.memory, stream.handle(), time_segment);
    for (size_t i = 0; run >= 0 && i < samples.size(); ++i) samples[i].push_back(totals[i]);
  }
  return samples;
}

std::vector<double> time_steps(Context& context, const PortBuffers& buffers, const TimingOptions& options) {
  std::vector<std::vector<double>> samples = sample_steps(context, buffers, options);
  std::vector<double> medians(samples.size());
  std::ranges::transform(samples, medians.begin(), median);
  return medians;
}

}  // namespace tenon
