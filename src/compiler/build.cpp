#include "compiler/build.h"

#include <algorithm>

#include "base/sparse_status.h"
#include "compiler/build_options.h"
#include "compiler/port_types.h"
#include "compiler/quantization_record.h"
#include "cpu/cpu.h"
#include "driver/device.h"
#include "passes/passes.h"
#include "runtime/engine.h"

namespace tenon {
namespace {

class CpuExecutor final : public Executor {
 public:
  explicit CpuExecutor(Graphs graphs) : graphs_(std::move(graphs)) {
    for (const NamedGraph& program : graphs_.programs) signatures_.emplace(program.name, signature_of(program.graph));
  }

  const Signature* find_program(std::string_view name) const override {
    const auto found = signatures_.find(name);
    return found == signatures_.end() ? nullptr : &found->second;
  }
  const Settings& settings() const override { return graphs_.settings; }
  TensorMap run_program(std::string_view name, const TensorMap& inputs) override {
    const auto found = std::ranges::find(graphs_.programs, name, &NamedGraph::name);
    if (found == graphs_.programs.end()) fail(ErrorCode::kInvalidArgument, "there is no program {}", quote(name));
    TensorMap outputs = cpu::run(found->graph, inputs);
    check_sparse_status(outputs);
    return outputs;
  }

 private:
  Graphs graphs_;
  std::map<std::string, Signature, std::less<>> signatures_;
};

void announce(const BuildRequest& request, std::string_view message) {
  if (request.environment.notice) request.environment.notice(message);
}

CheckOptions check_options(const Graphs& graphs, const BuildRequest& request) {
  if (find_quantization_record(graphs.metadata).scales == kPlaceholderScales)
    return {.why_not = "its scales are made up"};
  return request.check;
}

std::string why_no_plan_fits(const EngineFile& engine, const DeviceInfo& device) {
  std::vector<std::string> reasons(engine.plan_count());
  for (int plan = 0; plan < engine.plan_count(); ++plan) reasons[plan] = why_not_fit(engine.plan_outline(plan), device);
  return format("{} has no plan for the {} ({})", quote(engine.name()), printable(device.name),
                reasons.empty() ? "it has none at all" : join(reasons, "; "));
}

}  // namespace

ModelFile ModelFile::open(const std::string& path) {
  const OpenFile file(path, "model or engine");
  if (!is_engine(file.head())) return {.model = read_model(path)};
  return {.engine = EngineFile(file.read_all(), path)};
}

ModelFile ModelFile::from_bytes(Bytes bytes, std::string name) {
  if (is_engine(bytes)) return {.engine = EngineFile(std::move(bytes), std::move(name))};
  return {.model = SourceModel{std::move(name), std::move(bytes)}};
}

SourceModel ModelFile::source() const {
  if (model) return *model;
  if (!engine->has_source()) {
    fail(ErrorCode::kUnsupported,
         "{} was built with --strip, so it holds no model to run on the CPU or to build again. Run it on a GPU that it "
         "has a plan for, or use the ONNX model.",
         quote(engine->name()));
  }
  return engine->source();
}

Graphs import_graphs(const ModelFile& file, const BuildRequest& request) {
  const SourceModel source = file.source();
  ImportedModel imported = import_model(source, request.options.import);
  require_scales(imported.graph, request.options.precision, source.name);
  change_port_types(imported.graph, request.options.input_types, request.options.output_types);
  const QuantizationRecord record = find_quantization_record(imported.metadata);
  if (record.scales == kPlaceholderScales) announce(request, kTimingOnlyWarning);
  // An engine's were given when it was built.
  if (file.model) {
    for (const std::string& notice : imported.notices) announce(request, notice);
  }
  Graphs graphs{.settings = file.engine ? file.engine->settings() : Settings(),
                .metadata = std::move(imported.metadata),
                .unbounded = std::move(imported.unbounded)};
  graphs.programs.push_back({std::string(kNetworkProgram), std::move(imported.graph)});
  for (const auto& [layer, reason] : record.float_layers)
    graphs.programs.front().remarks[layer] = "not in 8 bits: " + reason;
  graphs.settings[std::string(kBuildTopic)] = save_build_options(request.options);
  graphs.settings[std::string(kScalesTopic)] = record.scales.empty() ? kModelsOwnScales : record.scales;
  if (request.add_stages) request.add_stages(graphs);
  return graphs;
}

EngineContents build_engine(const ModelFile& file, const BuildRequest& request) {
  Graphs graphs = import_graphs(file, request);
  CheckedPlans checked = compile_and_check(file.source(), std::move(graphs.programs), request.options,
                                           request.environment, check_options(graphs, request));
  BuildOptions settled = request.options;
  settled.widened = std::move(checked.widened);
  graphs.settings[std::string(kBuildTopic)] = save_build_options(settled);
  graphs.settings[std::string(kCheckTopic)] = save_check_record(checked.record);
  return {.settings = std::move(graphs.settings), .plans = std::move(checked.plans)};
}

std::set<std::string> widened_by_check(const ModelFile& file, const Graphs& graphs, const BuildRequest& request) {
  return compile_and_check(file.source(), {graphs.programs.front()}, request.options, request.environment,
                           check_options(graphs, request), /*needs_plans=*/false)
      .widened;
}

void announce_no_plan(const EngineFile& engine, const BuildRequest& request) {
  const DeviceInfo& device = device_info(request.environment.device.value());
  const std::string cause = why_no_plan_fits(engine, device);
  if (!engine.has_source()) {
    fail(ErrorCode::kNoPlan,
         "{}, and it was built with --strip, so it cannot rebuild itself. Build it again from the ONNX model, on this "
         "GPU or with --arch sm_{}.",
         cause, device.capability);
  }
  announce(request, cause + ", so it is being rebuilt from the model inside it. `tenon build` on it saves the result.");
}

EngineFile engine_for_device(const ModelFile& file, const BuildRequest& request) {
  if (file.engine) {
    if (best_plan(*file.engine, device_info(request.environment.device.value()))) return *file.engine;
    announce_no_plan(*file.engine, request);
  }
  return {serialize_engine(build_engine(file, request)), file.name()};
}

Graphs graphs_for_cpu(const ModelFile& file, const BuildRequest& request) {
  Graphs graphs = import_graphs(file, request);
  for (NamedGraph& program : graphs.programs) optimize(program.graph);
  return graphs;
}

std::unique_ptr<Executor> open_executor(const ModelFile& file, const BuildRequest& request) {
  const std::optional<int> device = request.environment.device;
  if (device) return gpu_executor(engine_from_file(engine_for_device(file, request), *device));
  return std::make_unique<CpuExecutor>(graphs_for_cpu(file, request));
}

}  // namespace tenon
