#include "measure/frame_benchmark.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/tensor.h"
#include "measure/benchmark.h"
#include "pipeline/batch_runner.h"
#include "pipeline/image_batch.h"
#include "pipeline/stopwatch.h"

namespace tenon {
namespace {

constexpr int kWarmUpRuns = 10;

Frame shape_of(const FrameBenchmarkOptions& options) {
  const uint8_t placeholder = 0;
  Frame frame = completed(
      {.pixels = &placeholder, .width = options.size.width, .height = options.size.height, .format = options.format});
  frame.pixels = frame.chroma = nullptr;
  return frame;
}

/// Grey and NV12 show the picture's green.
Tensor paint(const Frame& shape, const std::optional<Image>& picture) {
  const int64_t rows = shape.height + (is_nv12(shape.format) ? ceil_div(shape.height, 2) : 0);
  Tensor pixels = random_tensor(DType::kU8, {rows, shape.pitch_bytes}, 1, 0, 255);
  if (!picture) return pixels;
  const std::span<uint8_t> levels = pixels.elements<uint8_t>();
  std::ranges::fill(levels, 128);
  const int64_t channels = row_bytes(shape) / shape.width;
  for (int64_t y = 0; y < shape.height; ++y) {
    for (int64_t at = 0; at < row_bytes(shape); ++at) {
      const int64_t source =
          y * picture->height / shape.height * picture->width + at / channels * picture->width / shape.width;
      const int64_t channel = channels == 1 ? 1 : shape.format == PixelFormat::kBgr ? 2 - at % 3 : at % 3;
      levels[y * shape.pitch_bytes + at] = picture->pixels[3 * source + channel];
    }
  }
  return pixels;
}

/// Each has memory of its own, as in real use.
std::vector<Frame> make_frames(const Frame& shape, const Tensor& pixels, int count, FramePlace place, int device) {
  std::vector<Frame> frames(count, shape);
  for (Frame& frame : frames) {
    frame.device = device;
    frame.memory = place == FramePlace::kHost     ? FrameMemory::kHost
                   : place == FramePlace::kPinned ? FrameMemory::kPinned
                                                  : FrameMemory::kDevice;
    if (place == FramePlace::kDevice) {
      const auto buffer = std::make_shared<DeviceBuffer>(device, pixels.size_bytes(), "a frame");
      buffer->upload({pixels.data(), pixels.size_bytes()});
      frame.owner = {buffer, buffer->data()};
    } else if (place == FramePlace::kHost) {
      const auto copy = std::make_shared<std::vector<std::byte>>(pixels.data(), pixels.data() + pixels.size_bytes());
      frame.owner = {copy, copy->data()};
    } else {
      const std::shared_ptr<uint8_t> pinned = allocate_pinned(pixels.size_bytes(), device);
      std::memcpy(pinned.get(), pixels.data(), pixels.size_bytes());
      frame.owner = pinned;
    }
    frame.pixels = static_cast<const uint8_t*>(frame.owner.get());
    frame = completed(frame);
  }
  return frames;
}

double time_kernel(const Engine& engine, const Placement& placement, std::span<const Frame> frames, int64_t batch,
                   int iterations) {
  DeviceBuffer table(engine.device(), std::span(placement.table).size_bytes());
  table.upload(std::as_bytes(std::span(placement.table)));
  Tensor descriptors(DType::kI64, {batch, resample::kDescriptorWords});
  for (size_t i = 0; i < frames.size(); ++i) {
    const resample::FrameDescriptor descriptor = with_addresses(placement, frames[i], table.data());
    std::memcpy(descriptors.data() + i * sizeof descriptor, &descriptor, sizeof descriptor);
  }
  Context context(engine, kPreprocessProgram);
  PortBuffers buffers = upload_ports(context, {{kFramesInput, descriptors}});
  std::vector<double> samples = time_runs(context, buffers, {.iterations = iterations});
  std::ranges::sort(samples);
  return percentile(samples, 50);
}

}  // namespace

FrameBenchmark benchmark_frames(const std::shared_ptr<Executor>& executor, PipelineOptions pipeline_options,
                                const FrameBenchmarkOptions& options) {
  pipeline_options.max_batch = options.batch;
  const Recipe recipe = Recipe::of({executor}, pipeline_options, {});
  if (recipe.options.max_batch < options.batch) {
    fail(ErrorCode::kInvalidArgument, "the network takes a batch of at most {}. Build it with a --shape for {}.",
         recipe.options.max_batch, options.batch);
  }
  const Engine* engine = executor->engine();
  const int device = engine != nullptr ? engine->device() : 0;
  const Frame shape = shape_of(options);
  const Tensor pixels = paint(shape, options.picture);
  const std::vector<Frame> frames =
      make_frames(shape, pixels, options.batch, engine != nullptr ? options.place : FramePlace::kHost, device);

  FrameBenchmark result;
  Pipeline pipeline = make_pipeline({executor}, pipeline_options);
  for (int run = engine != nullptr ? -kWarmUpRuns : -1; run < options.iterations; ++run) {
    const Stopwatch watch;
    pipeline.run(frames);
    if (run >= 0) result.run_ms.push_back(watch.milliseconds());
  }
  std::ranges::sort(result.run_ms);

  const std::unique_ptr<BatchRunner> runner = make_runner(*executor, recipe);
  std::vector<FrameResult> results(frames.size());
  for (size_t i = 0; i < frames.size(); ++i) results[i].frame = frames[i];
  runner->run(results, nullptr);
  for (int run = 0; run < options.iterations; ++run) runner->run(results, &result.stages);

  const Placement placement = place(shape, recipe.preprocessing.value());
  const int64_t batch = recipe.batch_for(frames.size());
  result.preprocess_ms =
      engine == nullptr
          ? 1000 * result.stages.preprocess_seconds / options.iterations
          : time_kernel(*engine, placement, make_frames(shape, pixels, options.batch, FramePlace::kDevice, device),
                        batch, options.iterations);
  const int64_t rows_read = int64_t{placement.rows.count} * placement.rows.run;
  const Port& output = executor->find_program(kPreprocessProgram)->outputs[0];
  const int64_t output_bytes = product(std::span(output.shape).subspan(1)).typical() * size_of(output.dtype);
  result.preprocess_bytes =
      options.batch * rows_read * (row_bytes(shape) + chroma_row_bytes(shape) / 2) + batch * output_bytes;
  return result;
}

}  // namespace tenon
