#include "pipeline/pipeline.h"

#include <algorithm>

#include "base/error.h"
#include "pipeline/placement.h"
#include "pipeline/process.h"

namespace tenon {

// A nested type would be exported with its class.
struct __attribute__((visibility("hidden"))) Pipeline::State {
  State(Executors all, PipelineOptions options, std::optional<Preprocessing> preprocessing)
      : executors(std::move(all)),
        recipe(Recipe::of(executors, std::move(options), std::move(preprocessing))),
        pool(executors.front()->engine() != nullptr ? std::optional(executors.front()->engine()->device())
                                                    : std::nullopt),
        idle_runners(executors.size()),
        batcher(executors, recipe, pool) {}

  /// The first that can read the frame.
  size_t executor_for(const Frame& frame) const {
    const auto found = std::ranges::find_if(executors, [&](const auto& executor) {
      const Engine* engine = executor->engine();
      return frame.memory != FrameMemory::kDevice || (engine != nullptr && engine->device() == frame.device);
    });
    if (found != executors.end()) return found - executors.begin();
    fail(ErrorCode::kInvalidArgument, "a frame is in the memory of cuda:{}, where the pipeline does not run",
         frame.device);
  }

  void run_directly(size_t executor, std::span<FrameResult> results) {
    std::vector<std::unique_ptr<BatchRunner>>& idle = idle_runners[executor];
    std::unique_ptr<BatchRunner> runner;
    if (const std::scoped_lock lock(idle_mutex); !idle.empty()) {
      runner = std::move(idle.back());
      idle.pop_back();
    }
    if (!runner) runner = make_runner(*executors[executor], recipe);
    runner->run(results, nullptr);
    const std::scoped_lock lock(idle_mutex);
    idle.push_back(std::move(runner));
  }

  Executors executors;
  Recipe recipe;
  PixelPool pool;
  std::mutex idle_mutex;
  std::vector<std::vector<std::unique_ptr<BatchRunner>>> idle_runners;  ///< For `run`, by executor.
  Batcher batcher;
};

struct PipelineAccess {
  static Pipeline make(std::unique_ptr<Pipeline::State> state) { return Pipeline(std::move(state)); }
};

namespace {

Executors executors_of(const std::vector<Engine>& engines) {
  Executors executors;
  for (const Engine& engine : engines) executors.push_back(gpu_executor(engine));
  return executors;
}

/// Sets how the job finishes.
std::future<FrameResult> promise_result(Job& job) {
  const auto promise = std::make_shared<std::promise<FrameResult>>();
  job.finish = [promise](Job& done) {
    done.error ? promise->set_exception(std::move(done.error)) : promise->set_value(std::move(done.result));
  };
  return promise->get_future();
}

}  // namespace

Pipeline make_pipeline(Executors executors, PipelineOptions options, std::optional<Preprocessing> preprocessing) {
  return PipelineAccess::make(
      std::make_unique<Pipeline::State>(std::move(executors), std::move(options), std::move(preprocessing)));
}

Pipeline::Pipeline(std::unique_ptr<State> state) : state_(std::move(state)) {}
Pipeline::Pipeline(const std::vector<Engine>& engines, PipelineOptions options)
    : Pipeline(make_pipeline(executors_of(engines), std::move(options))) {}
Pipeline::Pipeline(const Engine& engine, PipelineOptions options) : Pipeline(std::vector{engine}, std::move(options)) {}
Pipeline::Pipeline(Pipeline&&) noexcept = default;
Pipeline& Pipeline::operator=(Pipeline&&) noexcept = default;
Pipeline::~Pipeline() = default;

std::future<FrameResult> Pipeline::submit(Frame frame) {
  Job job;
  std::future<FrameResult> future = promise_result(job);
  try {
    job.result.frame = completed(std::move(frame));
    state_->executor_for(job.result.frame);
  } catch (const Error&) {
    state_->batcher.add({.failed = 1});
    job.error = std::current_exception();
    job.finish(job);
    return future;
  }
  const auto admission = job.result.frame.live ? Batcher::Admission::kDropOldest : Batcher::Admission::kWaitForRoom;
  state_->batcher.submit(std::move(job), admission);
  return future;
}

std::future<FrameResult> Pipeline::submit_file(std::string path) {
  Job job{.result = {.frame = {.source = std::move(path)}}};
  std::future<FrameResult> future = promise_result(job);
  state_->batcher.submit(std::move(job), Batcher::Admission::kWaitForRoom);
  return future;
}

FrameResult Pipeline::run(const Frame& frame) { return std::move(run(std::span(&frame, 1)).front()); }

std::vector<FrameResult> Pipeline::run(std::span<const Frame> frames) {
  if (frames.empty()) return {};
  if (std::ssize(frames) > max_batch()) {
    fail(ErrorCode::kInvalidArgument, "a batch of {} frames is more than the pipeline's {}. Submit them instead.",
         frames.size(), max_batch());
  }
  std::vector<FrameResult> results;
  results.reserve(frames.size());
  std::optional<size_t> executor;
  for (const Frame& frame : frames) {
    results.push_back({.frame = completed(frame)});
    if (frame.memory != FrameMemory::kDevice) continue;
    const size_t needed = state_->executor_for(frame);
    if (executor.value_or(needed) != needed) fail(ErrorCode::kInvalidArgument, "one batch has frames on two GPUs");
    executor = needed;
  }
  state_->run_directly(executor.value_or(0), results);
  for (FrameResult& result : results) let_go_of_pixels(result.frame, state_->recipe.options);
  state_->batcher.add({.frames = std::ssize(results), .batches = 1});
  return results;
}

void Pipeline::process(const std::vector<std::string>& inputs, const FrameReceiver& receiver, bool play_live) {
  process(inputs, receiver, ReadOptions{.live = play_live});
}

void Pipeline::process(const std::vector<std::string>& inputs, const FrameReceiver& receiver,
                       const ReadOptions& reading) {
  process_inputs({state_->batcher, state_->pool, state_->executors, state_->recipe.options}, inputs, receiver, reading);
}

void Pipeline::cancel() { state_->batcher.cancel(); }
int Pipeline::max_batch() const { return state_->recipe.options.max_batch; }
PipelineStats Pipeline::stats() const { return state_->batcher.stats(); }

std::shared_ptr<uint8_t> allocate_pinned(size_t bytes, int device) {
  const auto buffer = std::make_shared<PinnedBuffer>(device, bytes);
  return {buffer, reinterpret_cast<uint8_t*>(buffer->span().data())};
}

}  // namespace tenon
