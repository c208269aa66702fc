#include "pipeline/batch_runner.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/parallel.h"
#include "base/tensor.h"
#include "engine/plan.h"
#include "pipeline/image_batch.h"

namespace tenon {
namespace {

/// A context keeps a graph for so many shapes.
constexpr int64_t kUsualGpuBatch = 32;
/// The CPU gains nothing from more, and a batch cannot be interrupted.
constexpr int64_t kUsualHostBatch = 4;
constexpr int kMostThreads = 1024;

void check_preprocess_program(const Executor& executor, const std::optional<Preprocessing>& preprocessing) {
  const Signature* program = executor.find_program(kPreprocessProgram);
  if (program == nullptr || !preprocessing) {
    fail(ErrorCode::kInvalidArgument,
         "this engine has no preprocessing. Build it again with `tenon build`, or give the pipeline your own.");
  }
  check(*preprocessing);
  const ImageSize crop = preprocessing->crop;
  const Dim channels = preprocessing->channels();
  const auto makes = [&](const Shape& shape) {
    return shape.size() == 4 && (shape == Shape{shape[0], channels, crop.height, crop.width} ||
                                 shape == Shape{shape[0], crop.height, crop.width, channels});
  };
  if (program->inputs.size() != 1 || program->inputs[0].name != kFramesInput || program->outputs.size() != 1 ||
      program->outputs[0].dtype != executor.signature().inputs[0].dtype || !makes(program->outputs[0].shape)) {
    fail(ErrorCode::kInvalidArgument,
         "the engine's preprocessing does not suit its settings or its network. Build it again with this release.");
  }
}

void check_decode_inputs(const Recipe& recipe) {
  const TensorMap& given = recipe.options.decode_inputs;
  for (const Port& port : recipe.decode->inputs) {
    const auto tensor = given.find(port.name);
    const std::optional<size_t> output = recipe.output_for(port);
    if (output ? recipe.network.outputs[*output].dtype != port.dtype
               : tensor == given.end() || tensor->second.dtype() != port.dtype) {
      fail(ErrorCode::kInvalidArgument, "the program 'decode' needs {} as {}. Give it in decode_inputs.",
           quote(port.name), describe(port));
    }
  }
  for (const auto& [name, tensor] : given) {
    if (std::ranges::count(recipe.decode->inputs, name, &Port::name) == 0) {
      fail(ErrorCode::kInvalidArgument, "the program 'decode' has no input {}. Its inputs are {}.", quote(name),
           join(recipe.decode->inputs, ", ", [](const Port& port) { return quote(port.name); }));
    }
  }
}

void check_alike(const Executor& first, const Executor& other) {
  for (const std::string_view program : {kPreprocessProgram, kNetworkProgram, kDecodeProgram}) {
    const auto ports = [&](const Executor& executor) {
      const Signature* signature = executor.find_program(program);
      const auto show = [](const Port& port) { return port.name + describe(port); };
      return signature == nullptr ? "" : join(signature->inputs, ",", show) + join(signature->outputs, ",", show);
    };
    if (ports(first) == ports(other)) continue;
    fail(ErrorCode::kInvalidArgument,
         "the engines of one pipeline differ in the program {}. Load one file on each GPU.", quote(program));
  }
}

void settle_counts(Recipe& recipe, const Executors& executors) {
  PipelineOptions& options = recipe.options;
  if (options.max_batch < 0 || options.queue_frames < 0 || options.max_delay.count() < 0 ||
      options.max_delay > std::chrono::hours(24) || options.decode_threads < 0 ||
      options.decode_threads > kMostThreads || options.streams < 1 || options.streams > kMostThreads) {
    fail(
        ErrorCode::kInvalidArgument,
        "a pipeline needs from 1 to {0} streams, at most {0} decode threads, a delay of at most a day, and no negative "
        "option",
        kMostThreads);
  }
  const bool on_gpu = executors.front()->engine() != nullptr;
  const Dim& batch = recipe.network.inputs[0].shape[0];
  recipe.min_batch = std::max<int64_t>(batch.min(), 1);
  const int64_t usual =
      std::max(recipe.min_batch, on_gpu ? std::max(kUsualGpuBatch, batch.typical()) : kUsualHostBatch);
  constexpr int64_t kLargestBatch = 1 << 16;
  options.max_batch =
      static_cast<int>(std::min({options.max_batch > 0 ? options.max_batch : usual, batch.max(), kLargestBatch}));
  if (options.decode_threads == 0) options.decode_threads = thread_count();
  // One batch already uses every core.
  if (!on_gpu) options.streams = 1;
  if (options.queue_frames == 0) {
    options.queue_frames =
        (options.streams * static_cast<int>(executors.size()) + 1) * options.max_batch + 2 * options.decode_threads;
  }
}

}  // namespace

Recipe Recipe::of(const Executors& executors, PipelineOptions options, std::optional<Preprocessing> preprocessing) {
  if (executors.empty()) fail(ErrorCode::kInvalidArgument, "a pipeline needs at least one engine");
  const Executor& first = *executors.front();
  for (const auto& other : executors) check_alike(first, *other);
  Recipe recipe{std::move(options), std::move(preprocessing), first.signature()};
  const std::vector<Port>& inputs = recipe.network.inputs;
  if (inputs.size() != 1 || inputs[0].shape.empty() || inputs[0].shape[0].max() < 1) {
    fail(ErrorCode::kInvalidArgument, "a pipeline's network has one input, whose first axis is the batch. This has {}.",
         inputs.empty() ? "none" : join(inputs, ", ", [](const Port& port) { return describe(port); }));
  }
  const auto saved = first.settings().find(std::string(kPreprocessingTopic));
  if (!recipe.preprocessing && saved != first.settings().end())
    recipe.preprocessing = load_preprocessing(saved->second);
  if (!recipe.options.preprocess) check_preprocess_program(first, recipe.preprocessing);
  const Signature* decode = first.find_program(kDecodeProgram);
  if (decode != nullptr && !recipe.options.raw_outputs && !recipe.options.decode) {
    recipe.decode = *decode;
    check_decode_inputs(recipe);
  }
  settle_counts(recipe, executors);
  return recipe;
}

std::vector<int64_t> Recipe::input_shape(int64_t batch) const {
  std::vector<int64_t> shape = typical(network.inputs[0].shape);
  shape[0] = batch;
  return shape;
}

std::optional<size_t> Recipe::output_for(const Port& decode_input) const {
  const auto found = std::ranges::find(network.outputs, decode_input.name, &Port::name);
  if (found == network.outputs.end()) return std::nullopt;
  return found - network.outputs.begin();
}

std::unique_ptr<BatchRunner> make_runner(Executor& executor, const Recipe& recipe) {
  return executor.engine() != nullptr ? gpu_runner(executor, recipe) : host_runner(executor, recipe);
}

void share_out(const BatchTensor& output, int64_t batch, std::span<FrameResult> results) {
  const bool has_rows = !output.shape.empty() && output.shape[0] == batch;
  const std::vector<int64_t> shape(output.shape.begin() + (has_rows ? 1 : 0), output.shape.end());
  const auto* next = static_cast<const std::byte*>(output.data);
  for (FrameResult& result : results) {
    Tensor row = Tensor::uninitialized(output.dtype, shape);
    if (row.size_bytes() > 0) std::memcpy(row.data(), next, row.size_bytes());
    if (has_rows) next += row.size_bytes();
    result.outputs.insert_or_assign(output.name, std::move(row));
  }
}

}  // namespace tenon
