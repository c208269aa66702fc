#include "base/architecture.h"

#include <charconv>

#include "base/error.h"

namespace tenon {
namespace {

/// Machine code moves neither between Tegra's GPUs nor between them and others. These are Orin's, its kin's, and Thor's
/// before and after CUDA 13 renamed it.
bool is_tegra(int capability) { return capability == 87 || capability == 88 || capability == 101 || capability == 110; }

}  // namespace

std::optional<Architecture> Architecture::parse(std::string_view name) {
  Architecture arch = {.ptx = name.starts_with("compute_")};
  if (!arch.ptx && !name.starts_with("sm_")) return std::nullopt;
  name.remove_prefix(name.find('_') + 1);
  if (name.ends_with('a') || name.ends_with('f')) {
    arch.suffix = name.back();
    name.remove_suffix(1);
  }
  const auto [end, error] = std::from_chars(name.begin(), name.end(), arch.capability);
  if (error != std::errc() || end != name.end() || name.size() > 3 || arch.capability < 10) return std::nullopt;
  return arch;
}

Architecture Architecture::named(std::string_view name) {
  if (const std::optional<Architecture> arch = parse(name)) return *arch;
  fail(ErrorCode::kInvalidArgument, "{} is not an architecture; give names such as sm_80, sm_89 or sm_90a",
       quote(name));
}

bool Architecture::runs_on(int gpu_capability) const {
  if (suffix == 'a') return gpu_capability == capability;
  const bool any_generation = ptx && suffix == '\0';
  if (!any_generation && (is_tegra(capability) || is_tegra(gpu_capability))) return gpu_capability == capability;
  return gpu_capability >= capability && (any_generation || gpu_capability / 10 == capability / 10);
}

}  // namespace tenon
