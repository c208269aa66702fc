#include "runtime/engine.h"

#include <algorithm>

#include "base/error.h"
#include "driver/device.h"
#include "engine/scales.h"
#include "engine/validate.h"
#include "runtime/ports.h"
#include "runtime/state.h"

namespace tenon {
namespace {

/// By kernel. A multiprocessor divides its memory between the L1 cache and shared memory only while it is idle, so a
/// short step that took a large cache would keep the next from starting beside it.
std::vector<bool> leave_room_for_the_next(const Plan& plan) {
  constexpr double kMostShortBytes = 4e6;
  constexpr int kLeastLargeSharedBytes = 32 << 10;
  std::vector<bool> leaves(plan.kernels.size()), is_long(plan.kernels.size());
  for (const Program& program : plan.programs)
    for (const Step& step : program.steps) {
      if (step.info.bytes > kMostShortBytes) is_long[step.kernel] = true;
      if (step.shared_bytes < kLeastLargeSharedBytes) continue;
      for (const int earlier : step.dependencies) leaves[program.steps[earlier].kernel] = true;
    }
  for (size_t i = 0; i < leaves.size(); ++i) leaves[i] = leaves[i] && !is_long[i];
  return leaves;
}

void load_kernels(Engine::State& state) {
  const std::vector<Kernel>& kernels = state.plan.kernels;
  std::vector<int> shared_bytes(kernels.size(), 0);
  std::vector<int> cluster(kernels.size(), 1);
  for (const Program& program : state.plan.programs) {
    for (const Step& step : program.steps) {
      shared_bytes[step.kernel] = std::max(shared_bytes[step.kernel], step.shared_bytes);
      cluster[step.kernel] = std::max(cluster[step.kernel], step.cluster);
    }
  }
  const std::vector<bool> leaves_room = leave_room_for_the_next(state.plan);
  const DeviceScope scope(state.device);
  for (size_t i = 0; i < kernels.size(); ++i) {
    state.functions.push_back(state.modules.emplace_back(state.device, kernels[i].image).function(kernels[i].entry));
    raise_limits(state.functions.back(), shared_bytes[i], cluster[i]);
    if (state.options.dependent_launch && leaves_room[i]) prefer_shared_memory(state.functions.back());
  }
}

[[noreturn]] void fail_no_plan(const EngineFile& file, const DeviceInfo& device) {
  std::string reasons = file.plan_count() == 0 ? "it has none that this release reads" : "";
  for (int index = 0; index < file.plan_count(); ++index)
    reasons += format("{}plan {}: {}", index > 0 ? "; " : "", index + 1, why_not_fit(file.plan_outline(index), device));
  fail(ErrorCode::kNoPlan, "the engine {} has no plan for {} ({}). Build it again on this machine with `tenon build`",
       quote(file.name()), printable(device.name), reasons);
}

}  // namespace

std::vector<PortInfo> describe_ports(std::span<const Port> ports) {
  std::vector<PortInfo> result;
  for (const Port& port : ports) {
    PortInfo& info = result.emplace_back(PortInfo{port.name, port.dtype});
    for (const Dim& dim : port.shape) {
      info.min_shape.push_back(std::max<int64_t>(dim.min(), 0));
      info.typical_shape.push_back(dim.typical());
      info.max_shape.push_back(dim.max());
    }
  }
  return result;
}

Engine engine_from_plan(Plan plan, int device, const LaunchOptions& options,
                        std::map<std::string, std::string> settings) {
  validate(plan, plan.constants.size());
  const DeviceInfo& info = device_info(device);
  if (const std::string reason = why_not_fit(plan, info); !reason.empty())
    fail(ErrorCode::kNoPlan, "the plan cannot run on {}: {}", printable(info.name), reason);

  auto state = std::make_shared<Engine::State>(Engine::State{device, options, std::move(plan), std::move(settings)});
  state->options.dependent_launch &= state->plan.dependent_launch && info.capability >= 90;
  state->constants = DeviceBuffer(device, state->plan.constants.size(), "the engine's weights");
  state->constants.upload(state->plan.constants.span());
  load_kernels(*state);
  // These may be all that keeps a whole file in memory.
  state->plan.constants = {};
  for (Kernel& kernel : state->plan.kernels) kernel.image = {};
  return RuntimeAccess::make_engine(std::move(state));
}

Engine engine_from_file(const EngineFile& file, int device, const LaunchOptions& options) {
  const std::optional<int> index = best_plan(file, device_info(device));
  if (!index) fail_no_plan(file, device_info(device));
  return engine_from_plan(file.plan(*index), device, options, file.settings());
}

const Plan& plan_of(const Engine& engine) { return RuntimeAccess::state(engine).plan; }

const Program& program_of(const Engine& engine, std::string_view name) {
  for (const Program& program : plan_of(engine).programs)
    if (program.name == name) return program;
  fail(ErrorCode::kInvalidArgument, "the engine has no program {}. It has {}", quote(name),
       join(engine.programs(), ", ", quote));
}

Engine Engine::load(const std::string& path, int device) {
  const EngineFile file = EngineFile::open(path);
  if (scales_of(file) == Scales::kMadeUp)
    refuse_made_up_scales(path, "use Engine::load_for_timing or tenon_engine_load_for_timing");
  return engine_from_file(file, device);
}

Engine Engine::load_for_timing(const std::string& path, int device) {
  return engine_from_file(EngineFile::open(path), device);
}

int Engine::device() const { return state_->device; }

std::vector<std::string> Engine::programs() const {
  std::vector<std::string> names;
  names.reserve(state_->plan.programs.size());
  for (const Program& program : state_->plan.programs) names.push_back(program.name);
  return names;
}

std::vector<PortInfo> Engine::inputs(std::string_view program) const {
  return describe_ports(program_of(*this, program).signature.inputs);
}

std::vector<PortInfo> Engine::outputs(std::string_view program) const {
  return describe_ports(program_of(*this, program).signature.outputs);
}

const std::map<std::string, std::string>& Engine::settings() const { return state_->settings; }

size_t Engine::constant_bytes() const { return state_->constants.size(); }

size_t Engine::scratch_bytes(std::string_view program) const { return program_of(*this, program).arena_bytes; }

}  // namespace tenon
