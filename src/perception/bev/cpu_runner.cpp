#include "perception/bev/cpu_runner.h"

#include <cstring>
#include <utility>

#include "cpu/cpu.h"
#include "pipeline/bev/runner.h"

namespace tenon {
namespace {

class CpuBevRunner final : public BevRunner {
 public:
  explicit CpuBevRunner(Graph graph) : graph_(std::move(graph)) {}

  void set_geometry(const BevGeometry& geometry) override {
    input(kBevProjections) = geometry.projections;
    input(kBevPoolTerms) = geometry.pool_terms;
    input(kBevPoolRuns) = geometry.pool_runs;
  }

  TensorMap run(const Tensor& points, std::span<const PlacedImage> images) override {
    Tensor& room = cleared_input(kBevPoints);
    if (points.count() > 0) convert(points.dtype(), points.data(), DType::kF32, room.data(), points.count());
    cleared_input(kBevPointCount).elements<int32_t>()[0] = static_cast<int32_t>(points.count() / room.shape()[1]);
    std::byte* row = cleared_input(kBevFrames).data();
    for (const auto& [frame, placement] : images) {
      if (frame.memory == FrameMemory::kDevice)
        fail(ErrorCode::kInvalidArgument, "an image is on a GPU and the network on the CPU. Give it in host memory");
      const resample::FrameDescriptor descriptor = with_addresses(placement, frame, nullptr);
      std::memcpy(std::exchange(row, row + sizeof descriptor), &descriptor, sizeof descriptor);
    }
    return cpu::run(graph_, inputs_);
  }

  BevSamples time(int iterations) override {
    BevSamples samples = {std::vector<double>(iterations)};
    samples.stage_ms.fill(samples.network_ms);
    for (int run = 0; run < iterations; ++run) {
      auto last = std::chrono::steady_clock::now();
      cpu::run(graph_, inputs_, [&](const Node& node) {
        const auto now = std::chrono::steady_clock::now();
        const double milliseconds = std::chrono::duration<double, std::milli>(now - std::exchange(last, now)).count();
        samples.stage_ms[stage_of_origins(node.origins)][run] += milliseconds;
        samples.network_ms[run] += milliseconds;
      });
    }
    return samples;
  }

 private:
  Tensor& input(BevInput which) { return inputs_[graph_.inputs[which].name]; }

  Tensor& cleared_input(BevInput which) {
    const Value& value = graph_[graph_.inputs[which].value];
    return input(which) = Tensor(value.dtype, evaluate(value.shape, {}));
  }

  Graph graph_;
  TensorMap inputs_;
};

}  // namespace

BevFusion bevfusion_on_cpu(BevNetwork network) {
  return BevFusionAccess::make(std::move(network.description),
                               std::make_unique<CpuBevRunner>(std::move(network.program.graph)));
}

}  // namespace tenon
