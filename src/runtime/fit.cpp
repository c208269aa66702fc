// Which of an engine's plans a GPU can run.
#include <algorithm>
#include <charconv>
#include <tuple>

#include "base/cuda_version.h"
#include "runtime/engine.h"

namespace tenon {
namespace {

struct Architecture {
  int capability = 0;
  bool ptx = false;
  char suffix = '\0';  ///< 'a' for one architecture alone, 'f' for its family.
};

std::optional<Architecture> parse_architecture(std::string_view name) {
  Architecture arch = {.ptx = name.starts_with("compute_")};
  if (!arch.ptx && !name.starts_with("sm_")) return std::nullopt;
  name.remove_prefix(name.find('_') + 1);
  if (name.ends_with('a') || name.ends_with('f')) {
    arch.suffix = name.back();
    name.remove_suffix(1);
  }
  const auto [end, error] = std::from_chars(name.begin(), name.end(), arch.capability);
  return error == std::errc() && end == name.end() && arch.capability > 0 ? std::optional(arch) : std::nullopt;
}

bool runs_on(const Architecture& arch, int capability) {
  if (arch.suffix == 'a') return capability == arch.capability;
  const bool any_generation = arch.ptx && arch.suffix == '\0';
  return capability >= arch.capability && (any_generation || capability / 10 == arch.capability / 10);
}

}  // namespace

std::string why_not_fit(const Plan& plan, const DeviceInfo& device) {
  const std::optional<Architecture> arch = parse_architecture(plan.arch);
  if (!arch || !runs_on(*arch, device.capability))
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
    const Architecture arch = *parse_architecture(plan.arch);
    const std::tuple merit(!arch.ptx, plan.tuned_on == device.name, arch.capability, arch.suffix != '\0');
    if (best && merit <= best_merit) continue;
    best = index;
    best_merit = merit;
  }
  return best;
}

}  // namespace tenon
