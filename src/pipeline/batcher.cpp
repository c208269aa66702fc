#include "pipeline/batcher.h"

#include <algorithm>

#include "base/error.h"
#include "base/thread.h"
#include "media/image_formats.h"
#include "pipeline/placement.h"
#include "pipeline/stopwatch.h"

namespace tenon {
namespace {

/// A batch closes at this many bytes of pixels, and decode threads pause while several times as many are waiting.
constexpr int64_t kFullBatchBytes = int64_t{256} << 20;
constexpr int64_t kMostReadyBytes = 4 * kFullBatchBytes;
constexpr int kLiveBacklog = 2;
// On COCO's photographs an H200's hardware decoder keeps up with about this many cores.
constexpr int kMostThreadsForHardware = 24;

int64_t bytes_of(const Job& job) { return row_bytes(job.result.frame) * job.result.frame.height; }

/// Runs `read`, and keeps what it throws as the job's own error.
template <class Read>
void attempt_reading(Job& job, const Read& read) {
  try {
    read();
  } catch (const std::bad_alloc&) {
    job.error = std::make_exception_ptr(
        Error(ErrorCode::kOutOfMemory,
              format("not enough memory for the image {}. Scale it down first.", quote(job.result.frame.source))));
  } catch (...) {
    job.error = std::current_exception();
  }
}

/// Moves the jobs that `wanted` picks, in order, to the end of `taken`.
template <class Jobs, class Wanted>
void move_out(Jobs& jobs, std::vector<Job>& taken, const Wanted& wanted) {
  for (auto job = jobs.begin(); job != jobs.end();) {
    if (!wanted(*job)) {
      ++job;
      continue;
    }
    taken.push_back(std::move(*job));
    job = jobs.erase(job);
  }
}

}  // namespace

void let_go_of_pixels(Frame& frame, const PipelineOptions& options) {
  if (options.keep_pixels) return;
  frame.pixels = frame.chroma = nullptr;
  frame.owner.reset();
}

Batcher::Batcher(const Executors& executors, const Recipe& recipe, PixelPool& pool)
    : executors_(executors), recipe_(recipe), pool_(pool), lanes_(recipe.options.streams * executors.size()) {
  if (recipe.options.jpeg != JpegDecoding::kGpu) return;
  if (executors.front()->engine() == nullptr || recipe.options.keep_pixels) {
    fail(ErrorCode::kInvalidArgument,
         "JPEGs cannot be decoded on a GPU when the model runs on the CPU, or when the pictures are wanted back");
  }
  for (const auto& executor : executors)
    jpeg_libraries_.push_back(open_jpeg_library(executor->engine()->device(), false));
}

Batcher::~Batcher() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  cancel();
  has_frames_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Batcher::start_threads() {
  const size_t streams = lanes_.size(), all = streams + recipe_.options.decode_threads;
  threads_.reserve(all);
  // After a failure the next job tries again, since with only some of the threads it could wait for ever.
  for (size_t i = threads_.size(); i < all; ++i) {
    const auto work = [this, i, streams] { i < streams ? run_batches(i) : read_files(); };
    threads_.push_back(start_thread(work, "Ask for fewer threads or streams"));
  }
}

void Batcher::submit(Job job, Admission admission) {
  std::vector<Job> dropped;
  std::unique_lock lock(mutex_);
  start_threads();
  if (admission == Admission::kWaitForRoom) {
    has_room_.wait(lock, [&] { return unfinished_ < recipe_.options.queue_frames; });
  } else if (admission == Admission::kDropOldest) {
    const auto is_rival = [&](const Job& other) {
      return other.result.frame.live && other.result.frame.source == job.result.frame.source;
    };
    auto excess = std::ranges::count_if(ready_, is_rival) + 1 - kLiveBacklog;
    move_out(ready_, dropped, [&](const Job& other) { return is_rival(other) && excess-- > 0; });
    for (Job& old : dropped) {
      ready_bytes_ -= bytes_of(old);
      old.result.status = FrameStatus::kDropped;
    }
  }
  ++unfinished_;
  flushing_ = false;
  if (job.result.frame.pixels != nullptr) {
    make_ready(std::move(job));
  } else {
    files_.push_back(std::move(job));
    has_files_.notify_one();
  }
  lock.unlock();
  finish(std::move(dropped));
}

void Batcher::make_ready(Job job) {
  job.ready_time = std::chrono::steady_clock::now();
  ready_bytes_ += bytes_of(job);
  // Only these can start a stream's wait or end it.
  const bool is_news = ready_.empty() || std::ssize(ready_) + 1 >= recipe_.options.max_batch ||
                       (flushing_ && files_.empty() && reading_.empty()) || ready_bytes_ >= kFullBatchBytes ||
                       executors_.size() > 1;
  ready_.push_back(std::move(job));
  if (is_news) has_frames_.notify_all();
}

void Batcher::cancel(const void* group) {
  const auto belongs = [&](const Job& job) { return group == nullptr || job.group == group; };
  std::vector<Job> jobs;
  {
    const std::scoped_lock lock(mutex_);
    move_out(ready_, jobs, belongs);
    for (const Job& job : jobs) ready_bytes_ -= bytes_of(job);
    move_out(files_, jobs, belongs);
    for (Job* job : reading_) job->cancelled |= belongs(*job);
  }
  has_files_.notify_all();
  for (Job& job : jobs) job.result.status = FrameStatus::kCancelled;
  finish(std::move(jobs));
}

void Batcher::flush() {
  const std::scoped_lock lock(mutex_);
  flushing_ = true;
  if (files_.empty() && reading_.empty()) has_frames_.notify_all();
}

void Batcher::read_files() {
  std::unique_lock lock(mutex_);
  while (true) {
    has_files_.wait(lock, [&] { return stopping_ || (!files_.empty() && ready_bytes_ < kMostReadyBytes); });
    if (stopping_) return;
    std::vector<Job> one;
    Job& job = one.emplace_back(std::move(files_.front()));
    files_.pop_front();
    reading_.push_back(&job);
    lock.unlock();
    Stopwatch watch;
    attempt_reading(job, [&] { read(job); });
    lock.lock();
    watch.lap(stats_.read_seconds);
    std::erase(reading_, &job);
    if (job.cancelled || stopping_) job.result.status = FrameStatus::kCancelled;
    if (!job.error && job.result.status == FrameStatus::kDone) {
      make_ready(std::move(job));
      continue;
    }
    if (flushing_) has_frames_.notify_all();
    lock.unlock();
    finish(std::move(one));
    lock.lock();
  }
}

void Batcher::read(Job& job) {
  Frame& frame = job.result.frame;
  const Bytes bytes = read_image_file(frame.source);
  const PipelineOptions& options = recipe_.options;
  const bool has_few_cores = options.decode_threads <= kMostThreadsForHardware * std::ssize(executors_);
  const bool suits_gpu = has_few_cores && !job.is_one_of_few && !options.keep_pixels;
  // nvJPEG's pixels last only for their batch.
  if (!job.keeps_pixels && (options.jpeg == JpegDecoding::kGpu || (options.jpeg == JpegDecoding::kAuto && suits_gpu &&
                                                                   executors_.front()->engine() != nullptr))) {
    if (const std::optional<Image> size = measure_plain_jpeg(bytes, frame.source); size && decodes_on_gpu()) {
      frame.width = size->width;
      frame.height = size->height;
      job.jpeg = bytes;
      return;
    }
  }
  pool_.give_to(frame, decode_image(bytes, frame.source, pool_.take()));
}

bool Batcher::decodes_on_gpu() {
  if (recipe_.options.jpeg == JpegDecoding::kGpu) return true;
  std::call_once(jpeg_opened_, [&] {
    try {
      for (const auto& executor : executors_) {
        jpeg_libraries_.push_back(open_jpeg_library(executor->engine()->device(), true));
      }
    } catch (const Error&) {
      jpeg_libraries_.clear();
    }
  });
  return !jpeg_libraries_.empty();
}

std::vector<Job> Batcher::take_batch(std::optional<int> device) {
  const auto is_mine = [&](const Job& job) {
    return job.result.frame.memory != FrameMemory::kDevice || job.result.frame.device == device;
  };
  const PipelineOptions& options = recipe_.options;
  std::unique_lock lock(mutex_);
  while (true) {
    if (stopping_) return {};
    const auto oldest = std::ranges::find_if(ready_, is_mine);
    if (oldest == ready_.end()) {
      has_frames_.wait(lock);
      continue;
    }
    const auto deadline = oldest->ready_time + options.max_delay;
    if (std::count_if(oldest, ready_.end(), is_mine) >= options.max_batch || ready_bytes_ >= kFullBatchBytes ||
        (flushing_ && files_.empty() && reading_.empty()) || std::chrono::steady_clock::now() >= deadline) {
      break;
    }
    has_frames_.wait_until(lock, deadline);
  }
  std::vector<Job> batch;
  int64_t bytes = 0;
  move_out(ready_, batch, [&](const Job& job) {
    if (std::ssize(batch) == options.max_batch || bytes >= kFullBatchBytes || !is_mine(job)) return false;
    bytes += bytes_of(job);
    return true;
  });
  if (ready_bytes_ >= kMostReadyBytes) has_files_.notify_all();
  ready_bytes_ -= bytes;
  return batch;
}

void Batcher::decode_jpegs(std::vector<Job>& batch, GpuJpegDecoder& decoder) {
  std::vector<Bytes> files;
  std::vector<Frame*> frames;
  for (Job& job : batch) {
    if (job.jpeg.empty()) continue;
    files.push_back(job.jpeg);
    frames.push_back(&job.result.frame);
  }
  if (decoder.decode(files, frames)) return;
  // libjpeg may manage, and if not can say which file is at fault and why.
  for (Job& job : batch) {
    Frame& frame = job.result.frame;
    if (!job.jpeg.empty()) attempt_reading(job, [&] { pool_.give_to(frame, decode_image(job.jpeg, frame.source)); });
  }
  std::vector<Job> failed;
  move_out(batch, failed, [](const Job& job) { return job.error != nullptr; });
  finish(std::move(failed));
}

BatchRunner& Batcher::runner_of(size_t stream) {
  Lane& lane = lanes_[stream];
  const std::scoped_lock lock(lane.making);
  if (!lane.runner) lane.runner = make_runner(*executors_[stream % executors_.size()], recipe_);
  return *lane.runner;
}

void Batcher::make_runners() {
  for (size_t stream = 0; stream < lanes_.size(); ++stream) runner_of(stream);
}

void Batcher::run_batches(size_t stream) {
  const size_t executor = stream % executors_.size();
  const Engine* engine = executors_[executor]->engine();
  std::optional<GpuJpegDecoder> jpeg_decoder;
  while (true) {
    std::vector<Job> batch = take_batch(engine != nullptr ? std::optional(engine->device()) : std::nullopt);
    if (batch.empty()) return;
    PipelineStats spent;
    std::vector<FrameResult> results;
    try {
      BatchRunner& runner = runner_of(stream);
      if (std::ranges::any_of(batch, [](const Job& job) { return !job.jpeg.empty(); })) {
        Stopwatch watch;
        decode_jpegs(batch, jpeg_decoder ? *jpeg_decoder : jpeg_decoder.emplace(jpeg_libraries_[executor]));
        watch.lap(spent.read_seconds);
      }
      results.reserve(batch.size());
      for (Job& job : batch) results.push_back(std::move(job.result));
      if (!results.empty()) runner.run(results, &spent);
      spent.batches = results.empty() ? 0 : 1;
    } catch (...) {
      for (Job& job : batch) {
        job.error = std::current_exception();
        job.is_batch_error = true;
      }
    }
    for (size_t i = 0; i < results.size(); ++i) batch[i].result = std::move(results[i]);
    finish(std::move(batch), spent);
  }
}

void Batcher::finish(std::vector<Job> jobs, PipelineStats spent) {
  if (jobs.empty()) return;
  for (Job& job : jobs) {
    if (!job.keeps_pixels) let_go_of_pixels(job.result.frame, recipe_.options);
    spent.failed += job.error ? 1 : 0;
    spent.frames += !job.error && job.result.status == FrameStatus::kDone ? 1 : 0;
    spent.dropped += job.result.status == FrameStatus::kDropped ? 1 : 0;
  }
  // Counted first, so that whoever has a result finds it in the totals.
  add(spent);
  {
    const std::scoped_lock lock(mutex_);
    unfinished_ -= static_cast<int>(jobs.size());
  }
  has_room_.notify_all();
  for (Job& job : jobs) job.finish(job);
}

void Batcher::add(const PipelineStats& more) {
  using Stats = PipelineStats;
  const std::scoped_lock lock(mutex_);
  for (const auto count : {&Stats::frames, &Stats::failed, &Stats::dropped, &Stats::batches, &Stats::gpu_decoded})
    stats_.*count += more.*count;
  for (const auto time : {&Stats::read_seconds, &Stats::upload_seconds, &Stats::preprocess_seconds,
                          &Stats::network_seconds, &Stats::decode_seconds, &Stats::download_seconds}) {
    stats_.*time += more.*time;
  }
}

PipelineStats Batcher::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

}  // namespace tenon
