#include "onnxruntime/part.h"

#include <algorithm>
#include <utility>

#include "edit/files.h"
#include "onnxruntime/memory.h"

namespace tenon::ort {
namespace {

size_t place_among(const std::vector<std::string>& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    fail(ErrorCode::kInvalidFile, "the engine has the port {}, and its node does not. Compile the model again",
         quote(name));
  return found - names.begin();
}

bool keeps_to(std::span<const OpenInput> declared, std::span<const HostedInput> inputs) {
  std::map<std::string_view, int64_t> sizes;
  for (size_t i = 0; i < declared.size(); ++i) {
    const auto agrees = [&](const OpenInput::Axis& axis, int64_t size) {
      return axis.size ? *axis.size == size : axis.name.empty() || sizes.emplace(axis.name, size).first->second == size;
    };
    if (declared[i].axes && !std::ranges::equal(*declared[i].axes, inputs[i].shape, agrees)) return false;
  }
  return true;
}

void wait_for_inputs(std::span<const HostedInput> inputs) {
  std::optional<int> waited;
  for (const HostedInput& input : inputs)
    if (const std::optional<int> gpu = input.pieces.front().gpu; gpu && std::exchange(waited, gpu) != gpu)
      wait_for_writers(*gpu);
}

}  // namespace

FusedPart::FusedPart(Session session, EngineOptions options, Wiring wiring)
    : OrtNodeComputeInfo{kApiVersion},
      session_(std::move(session)),
      options_(std::move(options)),
      wiring_(std::move(wiring)) {
  const Session::State& state = SessionAccess::state(session_);
  for (const Port& port : state.input_types()) input_places_.push_back(place_among(wiring_.inputs, port.name));
  if (state.follows_calls()) declared_ = open_inputs(*state.job().file.model, {});
  CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext*, void** own_state) {
    *own_state = self;
    return status_of(static_cast<FusedPart*>(self)->wiring_.once_placed);
  };
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
    return status_of([&] { static_cast<FusedPart*>(self)->run(Ort::KernelContext(context)); });
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
}

/// ONNX Runtime holds a model neither to the names of its sizes nor to the shapes that it declares for inner values, so
/// models that break them are about.
Session::State& FusedPart::session_for(std::span<const HostedInput> inputs) {
  Session::State& state = SessionAccess::state(session_);
  if (keeps_to(declared_, inputs)) return state;
  const std::lock_guard lock(mutex_);
  if (!undeclared_) {
    onnx::Model model = onnx::load_model(*state.job().file.model);
    for (onnx::Declaration& input : model.graph.inputs) input.shape.reset();
    BuildJob job = state.job();
    job.file.model = edit::to_source(model);
    undeclared_ = SessionAccess::make(std::make_shared<Session::State>(std::move(job), options_));
  }
  return SessionAccess::state(*undeclared_);
}

void FusedPart::run(Ort::KernelContext context) {
  std::vector<HostedInput> inputs;
  inputs.reserve(input_places_.size());
  for (const size_t place : input_places_) {
    const Ort::ConstValue value = context.GetInput(place);
    const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
    inputs.push_back({onnx::to_dtype(info.GetElementType()), info.GetShape(), {piece_of(value)}});
  }
  const OutputPlacer placer = [&](const Port& port, const std::vector<int64_t>& shape) {
    const Ort::UnownedValue value = context.GetOutput(place_among(wiring_.outputs, port.name), shape);
    const DType expected = onnx::to_dtype(value.GetTensorTypeAndShapeInfo().GetElementType());
    if (expected != port.dtype) {
      fail(ErrorCode::kInvalidFile, "the model declares {} as {}, but it is {}. Export the model again",
           quote(port.name), name_of(expected), name_of(port.dtype));
    }
    return HostedPieces{piece_of(value)};
  };
  Session::State& session = session_for(inputs);
  if (!wiring_.stream || !session.job().request.environment.device) wait_for_inputs(inputs);

  std::unique_lock lock(mutex_);
  if (idle_lanes_.empty()) idle_lanes_.emplace_back(wiring_.stream);
  Lane lane = std::move(idle_lanes_.back());
  idle_lanes_.pop_back();
  lock.unlock();
  const auto give_back = [&] {
    lock.lock();
    idle_lanes_.push_back(std::move(lane));
  };
  try {
    lane.run(session, inputs, placer);
  } catch (const std::exception&) {
    give_back();
    throw;
  }
  give_back();
}

}  // namespace tenon::ort
