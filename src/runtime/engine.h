// What the compiler and the program need of an Engine beyond the public API.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/device_info.h"
#include "engine/engine_file.h"
#include "tenon/runtime.h"

namespace tenon {

/// How steps reach the GPU. Outputs are the same either way; the switches serve tests and measurements.
struct LaunchOptions {
  bool graphs = true;            ///< One CUDA graph per run, or else one launch per step, in the plan's order.
  bool dependent_launch = true;  ///< Where the plan and the GPU allow it.
  bool branches = true;          ///< Independent steps side by side, or else each after the one before.
  bool checks_faults = true;     ///< Without it, a run that overflowed still gives its outputs.
};

/// Throws kNoPlan if the plan does not fit the GPU, and kInvalidFile if it is malformed.
Engine engine_from_plan(Plan plan, int device, const LaunchOptions& options = {},
                        std::map<std::string, std::string> settings = {});
/// With the file's best plan. Throws kNoPlan, giving each plan's reason, if none fits.
Engine engine_from_file(const EngineFile& file, int device, const LaunchOptions& options = {});

/// A clause such as "it is for sm_80 and this GPU is sm_90", or empty if the plan fits. An outline is enough.
std::string why_not_fit(const Plan& plan, const DeviceInfo& device);
/// Of the plans that fit: machine code before PTX, then one tuned on this model of GPU, then the newest architecture.
std::optional<int> best_plan(const EngineFile& file, const DeviceInfo& device);

/// The loaded plan, without its constants and kernel images, which are on the GPU.
const Plan& plan_of(const Engine& engine);
/// Throws kInvalidArgument, listing the programs, if there is none of that name.
const Program& program_of(const Engine& engine, std::string_view name = kNetworkProgram);

}  // namespace tenon
