#include "pipeline/executor.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "runtime/engine.h"
#include "runtime/timing.h"

namespace tenon {
namespace {

class GpuExecutor final : public Executor {
 public:
  explicit GpuExecutor(const Engine& engine) : engine_(engine), network_(engine), stream_(engine.device()) {}

  const Signature& signature() const override { return program_of(engine_).signature; }
  const Settings& settings() const override { return engine_.settings(); }
  TensorMap run(const TensorMap& inputs) override { return network_.run(inputs); }

  TensorMap run_after(std::string_view stage, const TensorMap& inputs) override {
    Context& before = stages_.try_emplace(std::string(stage), engine_, stage).first->second;
    check_feeds_network(stage);
    PortBuffers stage_buffers = upload_ports(before, inputs);
    network_.set_input_shapes(before.output_shapes());
    PortBuffers buffers;
    const std::vector<Port>& ports = signature().outputs;
    for (size_t port = 0; port < ports.size(); ++port) {
      const int64_t bytes = element_count(network_.output_shapes()[port]) * size_of(ports[port].dtype);
      buffers.outputs.emplace_back(engine_.device(), bytes, "an output");
    }

    enqueue(before, stage_buffers, stream_.handle());
    buffers.inputs = std::move(stage_buffers.outputs);
    enqueue(network_, buffers, stream_.handle());
    stream_.synchronize();

    TensorMap outputs;
    for (size_t port = 0; port < ports.size(); ++port) {
      Tensor result = Tensor::uninitialized(ports[port].dtype, network_.result_shapes()[port]);
      buffers.outputs[port].download({result.data(), result.size_bytes()});
      outputs.emplace(ports[port].name, std::move(result));
    }
    return outputs;
  }

 private:
  void check_feeds_network(std::string_view stage) const {
    const std::vector<Port>& given = program_of(engine_, stage).signature.outputs;
    if (std::ranges::equal(given, signature().inputs, {}, &Port::dtype, &Port::dtype)) return;
    fail(ErrorCode::kInvalidArgument, "the outputs of the program {} are not the network's inputs", quote(stage));
  }

  Engine engine_;
  Context network_;
  std::map<std::string, Context> stages_;
  Stream stream_;
};

}  // namespace

std::unique_ptr<Executor> gpu_executor(const Engine& engine) { return std::make_unique<GpuExecutor>(engine); }

}  // namespace tenon
