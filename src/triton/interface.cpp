#include "triton/interface.h"

#include <algorithm>

#include "compiler/port_types.h"
#include "hosts/guesses.h"
#include "onnx/batch_check.h"

namespace tenon::triton {
namespace {

/// What is known of a model before it runs.
struct Study {
  Signature signature;
  std::optional<Graph> graph;  ///< Nothing for a stripped engine.
  /// If sizes were guessed: what the model declares of its ports, which says which sizes are truly fixed.
  std::optional<onnx::Body> declared;
  ShapeRanges shapes;
};

Study imported_with(const onnx::Model& model, const BuildOptions& options) {
  Graph graph = import_model(model, options.import).graph;
  change_port_types(graph, options.input_types, options.output_types);
  return {signature_of(graph), std::move(graph)};
}

Study at_guessed_sizes(const onnx::Model& model, BuildOptions options, const DimRange& batch) {
  const std::vector<onnx::Declaration>& inputs = model.graph.inputs;
  for (const onnx::Declaration& input : inputs) {
    if (!input.shape)
      fail(ErrorCode::kInvalidArgument, "Triton must know the rank of the input {}. Give its shape", quote(input.name));
  }
  for (size_t guess = 0;; ++guess) {
    options.import.shapes = guessed_shapes(inputs, batch, kGuessedSizes[guess]);
    try {
      Study study = imported_with(model, options);
      study.declared = {.inputs = inputs, .outputs = model.graph.outputs};
      return study;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kUnsupported) throw;
      if (guess + 1 < kGuessedSizes.size()) continue;
      fail(ErrorCode::kInvalidArgument,
           "the model leaves sizes open, and takes none that were tried. Give its shapes. {}", error.what());
    }
  }
}

Study study_of(const BuildJob& job, std::optional<int64_t> max_batch) {
  const ModelFile& file = job.file;
  if (file.engine && !file.engine->has_source()) {
    if (file.engine->plan_count() == 0) file.source();
    return {file.engine->plan_outline(0).programs.at(0).signature};
  }
  const onnx::Model model = onnx::load_model(file.source());
  BuildOptions options = job.request.options;
  if (file.engine || !options.import.shapes.empty()) return imported_with(model, options);

  std::vector<onnx::Declaration> inputs = model.graph.inputs;
  const int64_t most = max_batch.value_or(kUsualMaxBatch);
  // A batch that stays open must be a symbol here, whatever its limit.
  const int64_t top = most == 0 ? kUsualMaxBatch : most;
  if (leaves_sizes_open(inputs, 1) || (most == 0 && leaves_sizes_open(inputs)))
    return at_guessed_sizes(model, options, {1, top, top});
  for (onnx::Declaration& input : inputs)
    if (max_batch > 1 && !input.shape->empty() && input.shape->front().size == 1) input.shape->front() = {};
  if (leaves_sizes_open(inputs)) options.import.shapes = guessed_shapes(inputs, {1, most, most}, 0);
  Study study = imported_with(model, options);
  study.shapes = options.import.shapes;
  return study;
}

std::vector<ServedPort> served_ports(const std::vector<Port>& ports, const std::vector<onnx::Declaration>* declared) {
  std::vector<ServedPort> served;
  for (const Port& port : ports) {
    std::vector<onnx::Extent> fixed;
    if (declared != nullptr)
      fixed = std::ranges::find(*declared, port.name, &onnx::Declaration::name)->shape.value_or(fixed);
    std::vector<int64_t>& shape = served.emplace_back(ServedPort{port.name, port.dtype}).shape;
    for (const Dim& size : port.shape) {
      const bool is_fixed =
          size.is_constant() &&
          (declared == nullptr || (fixed.size() == port.shape.size() && fixed[shape.size()].size == size.constant()));
      shape.push_back(is_fixed ? size.constant() : kOpenSize);
    }
  }
  return served;
}

/// Empty if all ports start with one size, which may be 1.
std::string why_no_common_batch(const Signature& signature) {
  if (signature.inputs.empty()) return "it has no input";
  const Shape& first = signature.inputs.front().shape;
  for (const std::vector<Port>* ports : {&signature.inputs, &signature.outputs}) {
    for (const Port& port : *ports)
      if (port.shape.empty() || port.shape.front() != first.front())
        return format("{} does not start with the batch", quote(port.name));
  }
  if (first.front().min() > 1) return format("its batch is at least {}", first.front().min());
  return "";
}

std::string why_samples_may_mix(const Study& study) {
  if (!study.graph) return "a stripped engine does not show whether the samples of a batch affect one another";
  try {
    onnx::check_samples_are_independent(*study.graph, study.signature.inputs.front().shape.front());
    return "";
  } catch (const Error& error) {
    return format("as far as Tenon can tell, {}", error.what());
  }
}

}  // namespace

Interface describe_interface(const BuildJob& job, std::optional<int64_t> max_batch) {
  const Study study = study_of(job, max_batch);
  const Signature& signature = study.signature;
  Interface interface = {
      .inputs = served_ports(signature.inputs, study.declared ? &study.declared->inputs : nullptr),
      .outputs = served_ports(signature.outputs, study.declared ? &study.declared->outputs : nullptr),
      .shapes = study.shapes};
  if (max_batch == 0) return interface;
  std::string why_not = why_no_common_batch(signature);
  const int64_t most = why_not.empty() ? signature.inputs.front().shape.front().max() : 0;
  if (max_batch) {
    if (why_not.empty() && most < *max_batch) why_not = format("its batch is at most {}", most);
    if (!why_not.empty()) {
      fail(ErrorCode::kInvalidArgument,
           "the model cannot take batches of 1 to {}: {}. Lower max_batch_size, or give other shapes", *max_batch,
           why_not);
    }
    interface.max_batch = *max_batch;
    return interface;
  }
  if (why_not.empty()) why_not = most == 1 ? "its batch is fixed at 1" : why_samples_may_mix(study);
  if (why_not.empty()) {
    interface.max_batch = most;
    return interface;
  }
  // Its first axis is then a size like any other, with no limit of ours.
  if (!study.shapes.empty()) interface = describe_interface(job, 0);
  interface.why_no_batches = why_not;
  return interface;
}

}  // namespace tenon::triton
