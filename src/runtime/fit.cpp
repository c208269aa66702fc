// Which of an engine's plans a GPU can run.
#include <algorithm>
#include <tuple>

#include "base/architecture.h"
#include "base/cuda_version.h"
#include "runtime/engine.h"

namespace tenon {

std::string why_not_fit(const Plan& plan, const DeviceInfo& device) {
  const std::optional<Architecture> arch = Architecture::parse(plan.arch);
  if (!arch || !arch->runs_on(device.capability))
    return format("it is for {} and this GPU is sm_{}", arch ? plan.arch : quote(plan.arch), device.capability);
  if (plan.driver_version > device.driver_version)
    return format("it needs a driver for CUDA {} and this one is for CUDA {}", cuda_version_text(plan.driver_version),
                  cuda_version_text(device.driver_version));
  if (plan.shared_bytes > device.shared_bytes_per_block)
    return format("it needs {} bytes of shared memory per block and this GPU has {}", plan.shared_bytes,
                  device.shared_bytes_per_block);
  return {};
}

std::optional<int> best_plan(const EngineFile& file, const DeviceInfo& device) {
  std::optional<int> best;
  std::tuple<bool, bool, int, bool> best_merit;
  for (int index = 0; index < file.plan_count(); ++index) {
    const Plan plan = file.plan_outline(index);
    if (!why_not_fit(plan, device).empty()) continue;
    const Architecture arch = *Architecture::parse(plan.arch);
    const std::tuple merit(!arch.ptx, plan.tuned_on == device.name, arch.capability, arch.suffix != '\0');
    if (best && merit <= best_merit) continue;
    best = index;
    best_merit = merit;
  }
  return best;
}

}  // namespace tenon
