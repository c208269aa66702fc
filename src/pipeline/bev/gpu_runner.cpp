#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/tensor.h"
#include "driver/api.h"
#include "pipeline/bev/runner.h"
#include "pipeline/uploader.h"
#include "runtime/engine.h"
#include "runtime/timing.h"

namespace tenon {
namespace {

size_t bytes_of(const Port& port) { return product(port.shape).constant() * size_of(port.dtype); }

class GpuBevRunner final : public BevRunner {
 public:
  explicit GpuBevRunner(const Engine& engine)
      : program_(program_of(engine)),
        device_(engine.device()),
        stream_(device_),
        context_(engine),
        uploader_(device_, stream_.handle()),
        points_(device_, bytes_of(program_.signature.inputs[kBevPoints])) {
    for (const Port& port : program_.signature.inputs)
      buffers_.inputs.emplace_back(device_, bytes_of(port), quote(port.name)).fill(0);
    for (const Port& port : program_.signature.outputs) {
      buffers_.outputs.emplace_back(device_, bytes_of(port), quote(port.name)).fill(0);
      downloads_.emplace_back(device_, bytes_of(port));
    }
  }

  void set_geometry(const BevGeometry& geometry) override {
    const auto upload = [&](BevInput input, const Tensor& tensor) {
      buffers_.inputs[input].upload({tensor.data(), tensor.size_bytes()});
    };
    upload(kBevProjections, geometry.projections);
    upload(kBevPoolTerms, geometry.pool_terms);
    upload(kBevPoolRuns, geometry.pool_runs);
  }

  TensorMap run(const Tensor& points, std::span<const PlacedImage> images) override {
    const DeviceScope scope(device_);
    try {
      // Pinned images cost the host nothing, so it widens the points while they travel.
      send_images(images);
      send_points(points);
      enqueue(context_, buffers_, stream_.handle());
      for (size_t i = 0; i < downloads_.size(); ++i)
        buffers_.outputs[i].download_async(downloads_[i].span(), stream_.handle());
      stream_.synchronize();
      context_.check();
    } catch (...) {
      // Work that was queued may still read the caller's images.
      driver().cuStreamSynchronize(stream_.handle());
      throw;
    }
    TensorMap outputs;
    for (size_t i = 0; i < downloads_.size(); ++i) {
      const Port& port = program_.signature.outputs[i];
      Tensor& tensor = outputs[port.name] = Tensor::uninitialized(port.dtype, evaluate(port.shape, {}));
      std::ranges::copy(downloads_[i].span(), tensor.data());
    }
    return outputs;
  }

  BevSamples time(int iterations) override {
    const TimingOptions options = {.iterations = iterations};
    BevSamples samples = {time_runs(context_, buffers_, options)};
    const std::vector<double> steps_ms = time_steps(context_, buffers_, options);
    std::vector<size_t> stages;
    for (size_t step = 0; step < steps_ms.size(); ++step) {
      const StepInfo& info = program_.steps[step].info;
      stages.push_back(stage_of_origins(info.origins));
      samples.layers.push_back({std::string(kBevStageNames[stages.back()]), info.name, info.variant, steps_ms[step]});
    }
    std::ranges::move(sample_groups(context_, buffers_, stages, kBevStageNames.size(), options),
                      samples.stage_ms.begin());
    return samples;
  }

 private:
  void send_images(std::span<const PlacedImage> images) {
    size_t bytes = 0;
    for (const auto& [frame, placement] : images) {
      if (frame.memory == FrameMemory::kDevice && frame.device != device_)
        fail(ErrorCode::kInvalidArgument, "an image is on GPU {} and the network on GPU {}. Copy it there",
             frame.device, device_);
      bytes += Uploader::bytes_for(frame);
    }
    uploader_.begin(bytes);
    std::vector<resample::FrameDescriptor> descriptors;
    descriptors.reserve(images.size());
    for (const auto& [frame, placement] : images)
      descriptors.push_back(with_addresses(placement, uploader_.add(frame, placement.rows), nullptr));
    uploader_.copy(std::as_bytes(std::span(descriptors)), buffers_.inputs[kBevFrames].data());
  }

  /// In pieces, so that the host widens or copies one while the GPU takes another.
  void send_points(const Tensor& points) {
    constexpr int64_t kPieceElements = int64_t{1} << 18;
    for (int64_t first = 0; first < points.count(); first += kPieceElements) {
      const int64_t count = std::min(kPieceElements, points.count() - first);
      const std::span<std::byte> piece = points_.span().subspan(first * sizeof(float), count * sizeof(float));
      convert(points.dtype(), points.data() + first * size_of(points.dtype()), DType::kF32, piece.data(), count);
      buffers_.inputs[kBevPoints].upload_async(piece, stream_.handle(), first * sizeof(float));
    }
    const auto rows = static_cast<int32_t>(points.count() == 0 ? 0 : points.shape()[0]);
    uploader_.copy(std::as_bytes(std::span(&rows, 1)), buffers_.inputs[kBevPointCount].data());
  }

  const Program& program_;
  int device_;
  Stream stream_;
  Context context_;
  Uploader uploader_;
  PinnedBuffer points_;
  PortBuffers buffers_;
  std::vector<PinnedBuffer> downloads_;
};

}  // namespace

std::unique_ptr<BevRunner> gpu_bev_runner(const Engine& engine) { return std::make_unique<GpuBevRunner>(engine); }

}  // namespace tenon
