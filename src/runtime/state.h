// What Engine and Context hide.
#pragma once

#include <list>
#include <optional>
#include <vector>

#include "driver/resources.h"
#include "runtime/bound_program.h"
#include "runtime/engine.h"
#include "runtime/faults.h"
#include "runtime/script.h"
#include "runtime/timing.h"

namespace tenon {

inline Region region_of(const DeviceBuffer& buffer) {
  return {reinterpret_cast<CUdeviceptr>(buffer.data()), static_cast<int64_t>(buffer.size())};
}

// A nested type would be exported with its class.
struct __attribute__((visibility("hidden"))) Engine::State {
  int device = 0;
  LaunchOptions options;  ///< With `dependent_launch` off where the plan or the GPU lacks it.
  Plan plan;
  std::map<std::string, std::string> settings;
  DeviceBuffer constants;
  std::vector<Module> modules;
  std::vector<CUfunction> functions;  ///< By kernel.
};

struct __attribute__((visibility("hidden"))) Context::State {
  Engine engine;
  const Program& program;
  FaultRecords faults{engine.device(), program};
  DeviceBuffer arena;

  std::vector<int64_t> symbols;
  int64_t cache_room = 0;
  std::vector<std::vector<int64_t>> output_shapes;
  Memory memory;

  std::list<BoundProgram> bindings;                ///< The most recently used first.
  std::list<BoundProgram> shared_bindings;         ///< Likewise. Each serves any new shapes at which its steps run.
  std::list<std::vector<int64_t>> passed_symbols;  ///< The last that those served.

  // In place of `bindings`, for a program with host steps.
  std::optional<Script> script;
  std::vector<std::vector<int64_t>> result_shapes;

  // For `run` alone, and made by its first call.
  std::optional<Stream> stream;
  PortBuffers staging;

  void set_symbols(std::vector<int64_t> values);
  /// Checks the caller's buffers, and takes them for later runs.
  void bind(std::span<const void* const> inputs, std::span<void* const> outputs);
  void bind(const PortBuffers& buffers);
  /// Sets its room, and the sizes of its two regions, by whether they start at one address.
  void fit(const GrowingCache& cache);

  // These two need a DeviceScope.
  /// Of a program with no script, for the present shapes and buffers.
  BoundProgram& bound();
  void start(CUstream queue);
};

struct RuntimeAccess {
  static Engine make_engine(std::shared_ptr<const Engine::State> state) { return Engine(std::move(state)); }
  static const Engine::State& state(const Engine& engine) { return *engine.state_; }
  static Context::State& state(Context& context) { return *context.state_; }
};

}  // namespace tenon
