// Images and video in, a network's results out. Runs an engine's programs "preprocess", "network" and, if it has one,
// "decode". Needs NVIDIA's driver and no compiler. Failures are thrown as tenon::Error.
#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <future>
#include <optional>

#include "tenon/runtime.h"

namespace tenon {

/// One byte a sample. NV12 is in the limited range of video, with the colours of BT.601 or BT.709.
enum class PixelFormat : uint8_t { kRgb, kBgr, kGray, kNv12Bt601, kNv12Bt709 };

enum class FrameMemory : uint8_t {
  kHost,
  kPinned,  ///< From `allocate_pinned` or cudaMallocHost, which saves a copy.
  kDevice,  ///< Read where it lies. The work that wrote it must have ended.
};

/// (x, y) -> (m[0] x + m[1] y + m[2], m[3] x + m[4] y + m[5]). Pixel (0, 0) covers the square from (0, 0) to (1, 1).
struct Affine {
  std::array<double, 6> m = {1, 0, 0, 0, 1, 0};
  std::array<double, 2> operator()(double x, double y) const {
    return {m[0] * x + m[1] * y + m[2], m[3] * x + m[4] * y + m[5]};
  }
};

/// How a video's colours and the shape of its pixels are to be shown, for a drawn copy to keep.
struct VideoLook;

/// An upright picture, which does not own its pixels unless `owner` does.
struct Frame {
  const uint8_t* pixels = nullptr;
  int width = 0;
  int height = 0;
  int64_t pitch_bytes = 0;  ///< From one row to the next, in both planes of NV12. Zero for rows with no gaps.
  PixelFormat format = PixelFormat::kRgb;
  const uint8_t* chroma = nullptr;  ///< NV12's second plane. Null if it follows the first.
  FrameMemory memory = FrameMemory::kHost;
  int device = 0;  ///< The GPU of kDevice memory.
  /// Held until the pipeline has read the pixels. Without it, they must stay as they are until the result is ready.
  std::shared_ptr<const void> owner;

  /// From the network's pixels to this frame's, in place of the engine's crop or letterbox.
  std::optional<Affine> warp;

  std::string source;            ///< A file's path or a camera's address without its secrets.
  std::optional<int64_t> index;  ///< In its video, from 0. A still image has none.
  double time_seconds = 0;       ///< From the start of a video, or from 1970 for a camera.
  double frame_rate = 0;         ///< Of its video, per second, where that is known.
  /// Submitting it never waits. Where two frames of its source are waiting already, the older one is dropped.
  bool live = false;
  std::shared_ptr<const VideoLook> look;
  /// From `Pipeline::process`: its input's place among them all, which tells apart two readings of one video.
  int64_t input = 0;
};

enum class FrameStatus : uint8_t { kDone, kDropped, kCancelled };

struct FrameResult {
  FrameStatus status = FrameStatus::kDone;
  Frame frame;       ///< Without its pixels, unless `keep_pixels` is set.
  Affine to_source;  ///< From the network's pixels to the frame's.
  /// The frame's row of each output of the last program, without the batch axis. Empty unless the status is kDone.
  TensorMap outputs;
};

/// A tensor of one batch: on the GPU, or in host memory where the pipeline runs on the CPU.
struct BatchTensor {
  std::string name;
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;  ///< The batch may be longer than the frames, if the engine takes no shorter one.
  void* data = nullptr;
  std::optional<int> device;  ///< The GPU, for an output that is on one.
};

/// What decodes JPEG files. kAuto takes nvJPEG where the GPU has a hardware decoder, unless there are few files.
enum class JpegDecoding : uint8_t { kAuto, kCpu, kGpu };

/// What decodes video. kAuto takes NVDEC for H.264, HEVC, VP9 and AV1 where the GPU can, and FFmpeg for all else.
enum class VideoDecoding : uint8_t { kAuto, kCpu, kGpu };

/// How `Pipeline::process` reads its inputs.
struct ReadOptions {
  bool live = false;  ///< Video files play at their own pace, as cameras.
  int every = 1;      ///< Takes frames 0, N, 2N and so on of each video and camera.
  int parallel = 1;   ///< Video files that are read side by side. With more than one, their results interleave.
  VideoDecoding decoder = VideoDecoding::kAuto;
  /// Results keep their frame's pixels as RGB, wherever they were decoded: on a GPU or in host memory.
  bool keep_frames = false;
};

struct PipelineOptions {
  int max_batch = 0;  ///< Zero picks one that suits the engine.
  /// How long a frame that is ready may wait for its batch to fill.
  std::chrono::microseconds max_delay{2000};
  int decode_threads = 0;  ///< Zero for one a core.
  int streams = 3;         ///< Batches under way on each GPU. Each has its own scratch memory.
  int queue_frames = 0;    ///< `submit` waits while so many are unfinished. Zero picks enough to keep all stages busy.
  JpegDecoding jpeg = JpegDecoding::kAuto;
  bool keep_pixels = false;  ///< Results keep their frame's pixels. Those of files and videos are RGB in host memory.

  /// The inputs of "decode" that are not outputs of the network, such as thresholds.
  TensorMap decode_inputs;
  bool raw_outputs = false;  ///< Leaves "decode" out, so that results hold the network's own outputs.

  // The caller's own stages, in place of the engine's. They run on the pipeline's threads, several at once, with the
  // GPU's context current, and queue their work on `stream`. What they throw reaches the callers of that batch.
  /// Fills `input` from the frames, whose pixels are where `input` is, and sets each frame's map.
  std::function<void(std::span<const Frame> frames, const BatchTensor& input, std::span<Affine> to_source,
                     StreamHandle stream)>
      preprocess;
  /// Sets the results' outputs from the network's, which are ready in the order of `stream`.
  std::function<void(std::span<const BatchTensor> outputs, std::span<FrameResult> results, StreamHandle stream)> decode;
};

/// Totals since the pipeline was made. Stages overlap, so their times add up to more than has passed.
struct PipelineStats {
  int64_t frames = 0;  ///< Those with a result.
  int64_t failed = 0;
  int64_t dropped = 0;
  int64_t batches = 0;
  double read_seconds = 0;  ///< Reading and decoding files.
  double upload_seconds = 0;
  double preprocess_seconds = 0;
  double network_seconds = 0;
  double decode_seconds = 0;
  double download_seconds = 0;
  int64_t gpu_decoded = 0;  ///< Frames of videos and cameras that NVDEC gave.
};

/// Hears from `Pipeline::process`, on the thread that called it. Only `result` must be set.
struct FrameReceiver {
  std::function<void(FrameResult& result)> result;
  /// An input that could not be read; the others go on. If this is not set, `process` throws the error.
  std::function<void(const Error& error)> failure;
  /// Files done, of `total`. Called after each frame.
  std::function<void(int64_t done, int64_t total)> progress;
  /// Asked at least twenty times a second.
  std::function<bool()> should_stop;
  /// What is no failure and should be known: files of a folder that were passed over, or a camera that dropped.
  std::function<void(std::string_view message)> notice;
  /// The video or camera with this `Frame::input` has no more frames.
  std::function<void(int64_t input)> video_ended;
};

/// Any number of threads may call it at once. Destroying it cancels what is waiting.
class TENON_API Pipeline {
 public:
  /// One model, loaded on each GPU that is to share the work.
  explicit Pipeline(const std::vector<Engine>& engines, PipelineOptions options = {});
  explicit Pipeline(const Engine& engine, PipelineOptions options = {});
  Pipeline(Pipeline&&) noexcept;
  Pipeline& operator=(Pipeline&&) noexcept;
  ~Pipeline();

  /// Waits only while the queue is full. Whatever goes wrong with the frame is thrown by its future. This throws only
  /// if the pipeline's threads cannot start.
  std::future<FrameResult> submit(Frame frame);
  /// The same for an image file, which one of the decode threads reads.
  std::future<FrameResult> submit_file(std::string path);

  /// The lowest latency: all is done on the calling thread, on a stream of its own, and no stage is timed.
  FrameResult run(const Frame& frame);
  /// The same for one batch, of at most `max_batch` frames.
  std::vector<FrameResult> run(std::span<const Frame> frames);

  /// Runs every frame of image files, folders, list files, videos and cameras, and returns when they have ended or the
  /// receiver stops it. Results come in the order of the inputs; cameras run side by side, each in its own order.
  /// A camera that drops is opened again, so only the receiver ends a run with one.
  /// With `play_live`, video files are played at their own pace, as cameras.
  void process(const std::vector<std::string>& inputs, const FrameReceiver& receiver, bool play_live = false);
  void process(const std::vector<std::string>& inputs, const FrameReceiver& receiver, const ReadOptions& reading);

  /// Ends every waiting frame as kCancelled. Those being decoded end likewise, and batches under way finish.
  void cancel();

  int max_batch() const;
  PipelineStats stats() const;

  struct State;

 private:
  friend struct PipelineAccess;
  explicit Pipeline(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

/// Host memory for kPinned frames, which serves every GPU. Allocating it is slow, so use it again.
TENON_API std::shared_ptr<uint8_t> allocate_pinned(size_t bytes, int device = 0);

}  // namespace tenon
