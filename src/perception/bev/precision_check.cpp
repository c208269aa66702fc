#include "perception/bev/precision_check.h"

#include <algorithm>
#include <cmath>

#include "compiler/check/checker.h"
#include "compiler/check/overflow.h"
#include "perception/bev/cpu_runner.h"
#include "perception/bev/made_up_frame.h"

namespace tenon {
namespace {

/// The published camera backbone alone is near the usual budget, and its batch cannot be cut.
constexpr double kMostStageWork = 10 * kMostWork;
constexpr int64_t kMostMadeUpPoints = 30'000;

std::array<const StageGraph*, 5> stages_of(const BevModels& models) {
  return {&models.lidar, &models.camera, &models.vtransform, &models.fuser, &models.head};
}

/// All that passes between the stages, in float32, and the lidar's own inputs.
TensorMap exact_ports(const BevModels& models, BevAssemblyOptions options, const BevFrame& frame) {
  options.keep_stages = options.for_cpu = true;
  TensorMap ports = bevfusion_on_cpu(assemble_bev_network(models, options)).run(frame).stages;
  const std::vector<Port> inputs = models.network.inputs();
  const Port &points = inputs[kBevPoints], &count = inputs[kBevPointCount];
  Tensor& room = ports[points.name] = Tensor(points.dtype, typical(points.shape));
  if (frame.points.count() > 0)
    convert(frame.points.dtype(), frame.points.data(), room.dtype(), room.data(), frame.points.count());
  ports[count.name] = tensor_from_integers(count.dtype, {1}, std::array{frame.points.count() / room.shape()[1]});
  return ports;
}

/// Fewer points each time, since the sparse layers' bounds were chosen for real clouds.
TensorMap made_up_ports(const BevModels& models, const BevAssemblyOptions& options) {
  const BevSettings& settings = models.network.settings;
  for (auto points = std::min<int64_t>({kMostMadeUpPoints, settings.max_points, settings.max_voxels});; points /= 8) {
    try {
      return exact_ports(models, options, made_up_bev_frame(models.network, points));
    } catch (const Error& error) {
      if (points == 0 || error.code() != ErrorCode::kInvalidArgument) throw;
    }
  }
}

TensorMap inputs_of(const Graph& stage, const TensorMap& ports) {
  TensorMap inputs;
  for (const NamedValue& port : stage.inputs) inputs[port.name] = ports.at(port.name);
  return inputs;
}

/// The kept voxels have rows past their count, which hold anything.
Graph judged_graph(const StageGraph& stage) {
  Graph graph = with_wide_ports(stage).graph;
  std::erase_if(graph.outputs,
                [](const NamedValue& port) { return port.name == kKeptVoxels || port.name == kKeptCoordinates; });
  return graph;
}

/// Widening any node widens every port, and a stage's name is that of the maps at its ports.
void widen_large_ports(const Graph& stage, const std::string& name, const TensorMap& ports, NodeNames& widened) {
  for (const NamedValue& port : stage.inputs) {
    const Tensor& tensor = ports.at(port.name);
    const auto is_large = [](float value) { return std::abs(value) > kLargestHalf / 2 && std::isfinite(value); };
    if (name != "lidar" && std::ranges::any_of(tensor.elements<float>(), is_large)) widened.insert(name);
  }
}

bool is_worse(const CheckRecord& a, const CheckRecord& b) {
  if (!a.why_not.empty() || !b.why_not.empty()) return b.why_not.empty();
  return a.error * b.tolerance >= b.error * a.tolerance;
}

}  // namespace

Verdict check_bev_network(const BevModels& models, const BevAssemblyOptions& options,
                          const BuildEnvironment& environment, const BevFrame* frame) {
  TensorMap ports;
  try {
    if (frame != nullptr) ports = exact_ports(models, options, *frame);
  } catch (const Error& error) {
    environment.notice(
        format("the precision is checked on a made-up frame, since the given one fails: {}", error.what()));
  }
  const bool is_seeded = ports.empty();
  try {
    if (is_seeded) ports = made_up_ports(models, options);
  } catch (const Error& error) {
    return {options.build.widened,
            {.why_not = format("a made-up frame did not run on the CPU: {}", error.what()), .is_owed = true}};
  }

  NodeNames widened = options.build.widened;
  std::optional<CheckRecord> worst;
  for (const StageGraph* stage : stages_of(models)) {
    const BuildOptions build = options_of_stage(*stage, options);
    if (build.precision == Precision::kFp32 && build.layer_precisions.empty()) continue;
    Checker checker({{std::string(kNetworkProgram), judged_graph(*stage)}}, build, environment, kMostStageWork);
    if (build.precision != Precision::kBf16) widen_large_ports(checker.imported(), stage->name, ports, widened);
    CheckRecord record;
    try {
      record = checker.check({inputs_of(checker.imported(), ports)});
    } catch (const Error& error) {
      record = checker.give_up(error, is_seeded);
    }
    record.is_seeded = is_seeded;
    widened.insert(checker.widened().begin(), checker.widened().end());
    if (!worst || is_worse(record, *worst)) worst = std::move(record);
  }
  return {std::move(widened), worst.value_or(CheckRecord{.why_not = "fp32 needs no check"})};
}

std::optional<NodeNames> bev_widened_after_overflow(const BevModels& models, const BevAssemblyOptions& options,
                                                    const std::vector<std::string>& reported, const BevFrame& frame) {
  TensorMap ports;
  try {
    ports = exact_ports(models, options, frame);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): images on the GPU leave only the reported layers to go by.
  }
  BevAssemblyOptions wider = options;
  wider.build.widened.insert(reported.begin(), reported.end());
  for (const StageGraph* stage : stages_of(models)) {
    const Graph graph = judged_graph(*stage);
    const TensorMap inputs = ports.empty() ? ports : inputs_of(graph, ports);
    if (auto more = widened_after_overflow(graph, options_of_stage(*stage, options), reported, inputs))
      wider.build.widened.merge(*more);
  }
  const auto text_of = [&](const BevAssemblyOptions& each) {
    return to_string(assemble_bev_network(models, each).program.graph);
  };
  return text_of(wider) != text_of(options) ? std::optional(wider.build.widened) : std::nullopt;
}

Graph nodes_of(const BevModels& models) {
  Graph all;
  for (const StageGraph* stage : stages_of(models))
    all.nodes.insert(all.nodes.end(), stage->graph.nodes.begin(), stage->graph.nodes.end());
  return all;
}

}  // namespace tenon
