#include "api/session.h"

#include <algorithm>

#include "base/sparse_status.h"
#include "driver/device.h"
#include "pipeline/output_paths.h"
#include "pipeline/preprocessing.h"
#include "runtime/engine.h"
#include "runtime/ports.h"
#include "tasks/usual_stages.h"

namespace tenon {
namespace {

/// PyTorch hands out 32 streams of one priority.
constexpr size_t kMostContexts = 32;

size_t most_contexts(const Engine& engine, const CompileOptions& options) {
  check_scratch(engine.scratch_bytes(), options);
  if (!options.max_scratch_bytes || engine.scratch_bytes() == 0) return kMostContexts;
  return std::min(kMostContexts, *options.max_scratch_bytes / engine.scratch_bytes());
}

Engine load_or_build(const Loadable& source, const CompileOptions& options, BuildRequest request,
                     Session::State& state) {
  const ModelFile& file = source.file;
  const int device = request.environment.device.value();
  if (file.engine && best_plan(*file.engine, device_info(device))) {
    state.engine_bytes = source.engine_bytes;
    return engine_from_file(engine_for_device(file, request), device);
  }
  const DetectorChoices choices = image_choices_of(options);
  const bool had_stages = file.engine && file.engine->settings().contains(std::string(kPreprocessingTopic));
  if (had_stages || !choices.image.empty() || choices.says_detector())
    request.add_stages = [&](Graphs& graphs) { add_usual_stages(graphs, choices, request.environment.notice); };
  const EngineFile built = engine_for_device(file, request);
  state.contents = {file.source(), built.settings(), {built.plan(0)}};
  return engine_from_plan(state.contents.plans.front(), device, {}, state.contents.settings);
}

void check_not_the_model(const std::optional<SourceModel>& model, const std::string& output) {
  if (model) check_not_among(output, files_of(*model));
}

}  // namespace

Session open_session(const Loadable& source, const CompileOptions& options, ProgressCallback progress) {
  const BuildRequest request = request_to_run(source.file, options, std::move(progress));
  auto state = std::make_shared<Session::State>();
  if (request.environment.device) {
    const Engine& engine = state->engine.emplace(load_or_build(source, options, request, *state));
    state->signature = program_of(engine).signature;
    state->contexts = std::make_unique<ContextPool>(engine, most_contexts(engine, options));
  } else {
    state->cpu = open_executor(source.file, request);
    state->signature = state->cpu->signature();
    state->engine_bytes = source.engine_bytes;
    state->contents = {.source = source.file.model, .settings = state->cpu->settings()};
  }
  return SessionAccess::make(std::move(state));
}

void build_engine_file(const Loadable& source, const std::string& path, const CompileOptions& options,
                       ProgressCallback progress) {
  check_not_the_model(source.file.model, path);
  BuildRequest request = request_to_build(source.file, options, std::move(progress));
  const DetectorChoices choices = image_choices_of(options);
  request.add_stages = [&](Graphs& graphs) { add_usual_stages(graphs, choices, request.environment.notice); };
  // Opened first, so that a path that cannot be written costs no build.
  AtomicFile output(path);
  EngineContents contents = build_engine(source.file, request);
  for (const Plan& plan : contents.plans) check_scratch(plan.programs.front().arena_bytes, options);
  if (!options.strip) contents.source = source.file.source();
  write_engine(contents, output);
  output.commit();
}

void build_engine(const std::string& source_path, const std::string& engine_path, const CompileOptions& options) {
  build_engine_file(Loadable::open(source_path), engine_path, options);
}

void build_engine(const OnnxModel& model, const std::string& engine_path, const CompileOptions& options) {
  build_engine_file(Loadable::from_model(model), engine_path, options);
}

Session Session::open(const std::string& path, const CompileOptions& options) {
  return open_session(Loadable::open(path), options);
}

Session Session::open(const OnnxModel& model, const CompileOptions& options) {
  return open_session(Loadable::from_model(model), options);
}

std::vector<PortInfo> Session::inputs() const { return describe_ports(state_->signature.inputs); }
std::vector<PortInfo> Session::outputs() const { return describe_ports(state_->signature.outputs); }
const std::optional<Engine>& Session::engine() const { return state_->engine; }

TensorMap Session::run(const TensorMap& inputs) const {
  if (state_->contexts) {
    TensorMap outputs = state_->contexts->run(inputs);
    check_sparse_status(outputs);
    return outputs;
  }
  TensorMap outputs = state_->cpu->run(inputs);
  // The CPU backend's may be an input, a weight, or one another.
  for (auto& [name, tensor] : outputs) {
    Tensor own = Tensor::uninitialized(tensor.dtype(), tensor.shape());
    std::copy_n(tensor.data(), tensor.size_bytes(), own.data());
    tensor = std::move(own);
  }
  return outputs;
}

void Session::save(const std::string& engine_path) const {
  check_not_the_model(state_->contents.source, engine_path);
  AtomicFile output(engine_path);
  if (state_->engine_bytes.empty()) {
    write_engine(state_->contents, output);
  } else {
    output.write(state_->engine_bytes.span());
  }
  output.commit();
}

}  // namespace tenon
