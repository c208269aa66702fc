#include "engine/plan.h"
#include "pipeline/batch_runner.h"
#include "pipeline/image_batch.h"
#include "pipeline/stopwatch.h"

namespace tenon {
namespace {

std::vector<BatchTensor> in_order(TensorMap& tensors, const std::vector<Port>& ports) {
  std::vector<BatchTensor> ordered;
  for (const Port& port : ports) {
    Tensor& tensor = tensors.at(port.name);
    ordered.push_back({port.name, tensor.dtype(), tensor.shape(), tensor.data()});
  }
  return ordered;
}

class HostRunner final : public BatchRunner {
 public:
  HostRunner(Executor& executor, const Recipe& recipe) : executor_(executor), recipe_(recipe) {}

  void run(std::span<FrameResult> results, PipelineStats* times) override {
    PipelineStats unused;
    PipelineStats& spent = times != nullptr ? *times : unused;
    Stopwatch watch;
    const int64_t batch = recipe_.batch_for(results.size());
    const Tensor input = preprocess(results, batch);
    watch.lap(spent.preprocess_seconds);
    TensorMap outputs = executor_.run({{recipe_.network.inputs[0].name, input}});
    watch.lap(spent.network_seconds);

    if (recipe_.decode) {
      TensorMap inputs = recipe_.options.decode_inputs;
      for (const Port& port : recipe_.decode->inputs) {
        if (recipe_.output_for(port)) inputs[port.name] = outputs.at(port.name);
      }
      outputs = executor_.run_program(kDecodeProgram, inputs);
    }
    const std::vector<BatchTensor> last = in_order(outputs, recipe_.last_outputs());
    if (recipe_.options.decode) {
      recipe_.options.decode(last, results, nullptr);
    } else {
      for (const BatchTensor& output : last) share_out(output, batch, results);
    }
    watch.lap(spent.decode_seconds);
  }

 private:
  Tensor preprocess(std::span<FrameResult> results, int64_t batch) {
    std::vector<Frame> frames;
    for (const FrameResult& result : results) frames.push_back(result.frame);
    std::vector<Affine> maps(results.size());
    Tensor input;
    if (recipe_.options.preprocess) {
      const Port& port = recipe_.network.inputs[0];
      input = Tensor(port.dtype, recipe_.input_shape(batch));
      recipe_.options.preprocess(frames, {port.name, port.dtype, input.shape(), input.data()}, maps, nullptr);
    } else {
      const TensorMap descriptors = pack_frames(frames, batch, recipe_.preprocessing.value(), maps);
      input = executor_.run_program(kPreprocessProgram, descriptors).begin()->second;
    }
    for (size_t i = 0; i < results.size(); ++i) results[i].to_source = maps[i];
    return input;
  }

  Executor& executor_;
  const Recipe& recipe_;
};

}  // namespace

std::unique_ptr<BatchRunner> host_runner(Executor& executor, const Recipe& recipe) {
  return std::make_unique<HostRunner>(executor, recipe);
}

}  // namespace tenon
