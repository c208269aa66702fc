// The pipeline's threads and queues:
//
//   submit -> files -> decode threads -> ready -> a thread for each stream -> finish
//
// A stream's thread takes a batch, runs it and waits for it. Copies overlap computation because there are several.
#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "pipeline/batch_runner.h"
#include "pipeline/gpu_jpeg.h"
#include "pipeline/pixel_pool.h"

namespace tenon {

struct Job {
  FrameResult result;  ///< Starts with a completed frame, or with only the source of one that is a file.
  /// Called once, on any thread, with none of the batcher's locks held. It must not throw.
  std::function<void(Job& job)> finish;
  const void* group = nullptr;  ///< For cancelling some jobs and not others.
  bool is_one_of_few = false;   ///< Too few to be worth starting a hardware decoder for.
  bool keeps_pixels = false;    ///< Whatever the options say.

  std::exception_ptr error;
  bool is_batch_error = false;  ///< As opposed to a fault of this one file.

  Bytes jpeg;  ///< Waiting for the GPU to decode it.
  bool cancelled = false;
  std::chrono::steady_clock::time_point ready_time;
};

/// Any thread may call it. Its threads start with the first job.
class Batcher {
 public:
  enum class Admission : uint8_t { kWaitForRoom, kDropOldest, kAtOnce };

  /// The arguments must outlive it.
  Batcher(const Executors& executors, const Recipe& recipe, PixelPool& pool);
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;
  ~Batcher();

  /// Throws, and never finishes the job, if a thread cannot start.
  void submit(Job job, Admission admission);
  /// Of one group, or with null of all.
  void cancel(const void* group = nullptr);
  /// Says that no more jobs are coming for now, so that the last batch need not wait out its delay.
  void flush();
  /// Takes the GPU memory of every stream now, which would otherwise wait for its first batch.
  void make_runners();

  void add(const PipelineStats& more);
  PipelineStats stats() const;

 private:
  void start_threads();
  void read_files();
  void read(Job& job);
  bool decodes_on_gpu();
  void run_batches(size_t stream);
  BatchRunner& runner_of(size_t stream);
  /// Empty when the batcher is stopping.
  std::vector<Job> take_batch(std::optional<int> device);
  void decode_jpegs(std::vector<Job>& batch, GpuJpegDecoder& decoder);
  void make_ready(Job job);
  void finish(std::vector<Job> jobs, PipelineStats spent = {});

  const Executors& executors_;
  const Recipe& recipe_;
  PixelPool& pool_;
  std::once_flag jpeg_opened_;
  std::vector<std::shared_ptr<const JpegLibrary>> jpeg_libraries_;  ///< One for each executor, or none.

  struct Lane {
    std::mutex making;
    std::unique_ptr<BatchRunner> runner;
  };
  std::vector<Lane> lanes_;  ///< One for each stream. They take turns among the executors.

  mutable std::mutex mutex_;
  std::condition_variable has_room_, has_files_, has_frames_;
  std::deque<Job> files_;
  std::vector<Job*> reading_;
  std::deque<Job> ready_;
  int64_t ready_bytes_ = 0;
  int unfinished_ = 0;
  bool flushing_ = false;
  bool stopping_ = false;
  PipelineStats stats_;
  std::vector<std::thread> threads_;
};

/// Unless the options keep them.
void let_go_of_pixels(Frame& frame, const PipelineOptions& options);

}  // namespace tenon
