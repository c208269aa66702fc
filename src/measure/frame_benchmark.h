// Times the way from frames in memory to results on the host.
#pragma once

#include "media/image.h"
#include "pipeline/pipeline.h"

namespace tenon {

/// kInPlace is pinned memory that the kernel reads over the bus, with no upload.
enum class FramePlace : uint8_t { kHost, kPinned, kDevice, kInPlace };
constexpr std::array<std::string_view, 4> kFramePlaceNames = {"host", "pinned", "device", "in-place"};
/// In the order of PixelFormat.
constexpr std::array<std::string_view, 4> kPixelFormatNames = {"rgb", "bgr", "gray", "nv12"};

struct FrameBenchmarkOptions {
  ImageSize size;
  PixelFormat format = PixelFormat::kRgb;
  FramePlace place = FramePlace::kPinned;
  /// Stretched over each frame, since what a detector finds decides its time. Noise if there is none.
  std::optional<Image> picture;
  int batch = 1;
  int iterations = 100;
};

struct FrameBenchmark {
  std::vector<double> run_ms;  ///< Of `Pipeline::run`, by the host's clock. Ascending.
  PipelineStats stages;        ///< Of as many further runs, which pay for being timed.
  /// The median of the preprocessing alone, on frames in the GPU's memory, with runs queued back to back.
  double preprocess_ms = 0;
  /// The source rows that it reads, and its output.
  int64_t preprocess_bytes = 0;
};

FrameBenchmark benchmark_frames(const std::shared_ptr<Executor>& executor, PipelineOptions pipeline_options,
                                const FrameBenchmarkOptions& options);

}  // namespace tenon
