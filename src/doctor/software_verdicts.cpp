#include <algorithm>

#include "base/cuda_version.h"
#include "doctor/releases.h"
#include "doctor/verdicts.h"
#include "platform/files.h"

namespace tenon::doctor {
namespace {

using namespace platform;

using enum Severity;
using Findings = std::vector<Finding>;

bool compiles(const Software& one) { return one.product == Product::kToolkit || one.product == Product::kNvrtc; }

/// Each major version of a library has a name of its own, so one that does not fit stops only the programs built for
/// it. There is only one nvcc.
Severity severity_for(const Software& one) { return one.product == Product::kToolkit && one.taken ? kError : kWarning; }

std::string install_driver(const std::string& version, int cuda) {
  return version.empty() ? format("Install a driver for CUDA {}", cuda_version_text(cuda))
                         : format("Install driver {} or newer", version);
}

void check_driver(const Software& one, const DriverLibrary& driver, Findings& findings) {
  const std::string supported = cuda_version_text(driver.cuda);
  const Fit fit = fit_of(one, driver);
  if (fit == Fit::kDriverTooOld)
    findings.push_back(
        {"driver_too_old", severity_for(one),
         format("{} needs a driver for CUDA {}, and this one supports {}.", one.label(), major_of(one.cuda), supported),
         format("{}, or use a release for CUDA {}.", install_driver(oldest_driver(one.cuda), one.cuda),
                major_of(driver.cuda))});
  if (fit == Fit::kLimited && compiles(one))
    findings.push_back(
        {"driver_limits", kNote,
         format("{} is newer than the driver, which supports CUDA {}. Its machine code runs; its PTX and its newest "
                "features do not.",
                one.label(), supported),
         format("{}, or compile for the GPU's own architecture, as Tenon does.",
                install_driver(matched_driver(one.cuda), one.cuda))});
}

void check_gpu(const Software& one, const FoundGpu& gpu, Findings& findings) {
  if (one.cuda == 0 || gpu.capability == 0) return;
  const std::string which = format("{} (compute capability {})", printable(gpu.name), capability_text(gpu.capability));
  if (gpu.capability < oldest_capability(one.cuda))
    findings.push_back({"gpu_dropped", severity_for(one), format("{} no longer supports {}.", one.label(), which),
                        format("Use a release for CUDA {}.", gpu.capability >= oldest_capability(12000)   ? 12
                                                             : gpu.capability >= oldest_capability(11000) ? 11
                                                                                                          : 10)});
  // Some libraries tell only their major version.
  const int needed = first_cuda_for(gpu.capability);
  if (compiles(one) ? one.cuda < needed : major_of(one.cuda) < major_of(needed))
    findings.push_back({"gpu_too_new", kWarning, format("{} is from before {}.", one.label(), which),
                        format("Use a release for CUDA {} or later.", cuda_version_text(needed))});
}

/// The CUDA that a cuDNN or a TensorRT is used with: that of its own environment, else the toolkit on PATH, else the
/// runtimes that the loader finds.
std::vector<const Software*> companions_of(const Software& one, std::span<const Software> software) {
  const auto select = [&](auto wanted) {
    std::vector<const Software*> found;
    for (const Software& other : software)
      if (other.cuda != 0 && other.product <= Product::kRuntime && wanted(other)) found.push_back(&other);
    return found;
  };
  std::vector<const Software*> found = select([&](const Software& other) {
    return !one.place.environment.empty() && other.place.environment == one.place.environment;
  });
  if (found.empty())
    found = select([](const auto& other) { return other.taken && other.product == Product::kToolkit; });
  if (found.empty()) found = select([](const auto& other) { return other.taken; });
  return found;
}

void check_companions(const Software& one, std::span<const Software> software, Findings& findings) {
  if (one.cuda == 0 || (one.product != Product::kCudnn && one.product != Product::kTensorRt)) return;
  const std::vector<const Software*> companions = companions_of(one, software);
  if (companions.empty() || std::ranges::any_of(companions, [&](const Software* other) {
        return major_of(other->cuda) == major_of(one.cuda);
      }))
    return;
  const int major = major_of(companions.front()->cuda);
  const bool cudnn = one.product == Product::kCudnn;
  const std::string wheel = cudnn ? "nvidia-cudnn" : "tensorrt";
  findings.push_back({format("{}_for_another_cuda", one.names().key), kError,
                      format("{} is built for CUDA {}, but is used with {}.", one.label(), major_of(one.cuda),
                             companions.front()->label()),
                      one.place.source == Source::kPip
                          ? format("Run `pip uninstall {0}-cu{1}`, then `pip install --force-reinstall {0}-cu{2}`.",
                                   wheel, major_of(one.cuda), major)
                          : format("Install the build of {} for CUDA {} in its place.", one.names().title, major)});
}

/// Wheels find one another by RUNPATH, which LD_LIBRARY_PATH overrides.
void check_shadowing(const Software& one, std::span<const Software> software, Findings& findings) {
  if (one.taken || one.place.source != Source::kPip || one.product < Product::kCudnn) return;
  for (const std::string& folder : folders_in("LD_LIBRARY_PATH")) {
    const auto other = std::ranges::find(software, real_path(folder) + "/" + file_name(one.path), &Software::path);
    if (other == software.end() || !other->taken || other->version == one.version) continue;
    findings.push_back(
        {"library_shadowed", kWarning,
         format("LD_LIBRARY_PATH puts {} before the active environment's {}.", other->label(), one.label()),
         format("Take {} out of LD_LIBRARY_PATH when you use this environment.", quote(folder))});
    return;
  }
}

void check_toolkits(std::span<const Software> software, Findings& findings) {
  const Software* on_path = nullptr;
  const Software* newest = nullptr;
  for (const Software& one : software) {
    if (one.product != Product::kToolkit) continue;
    if (one.taken) on_path = &one;
    if (one.place.source == Source::kSystem && (newest == nullptr || one.cuda > newest->cuda)) newest = &one;
  }
  if (on_path == nullptr && newest != nullptr)
    findings.push_back(
        {"nvcc_not_on_path", kWarning,
         format("{} is installed, but nvcc is not on PATH. Tenon does not need it.", newest->label()),
         format("Put {} at the front of PATH in your shell's profile.", quote(folder_of(newest->path)))});
  const std::string home = variable("CUDA_HOME");
  if (home.empty()) return;
  // Versions are compared, since the nvcc on PATH may be a script that runs this one.
  const auto at_home = std::ranges::find(software, real_path(home) + "/bin/nvcc", &Software::path);
  if (!exists(home))
    findings.push_back({"cuda_home_wrong", kWarning, format("CUDA_HOME is {}, which does not exist.", quote(home)),
                        "Set it to the folder that holds bin/nvcc, or unset it."});
  else if (on_path != nullptr && at_home != software.end() && at_home->cuda != on_path->cuda)
    findings.push_back(
        {"cuda_home_wrong", kWarning,
         format("CUDA_HOME is {}, but PATH leads to {}, so a build may mix the two.", quote(home), on_path->label()),
         "Point both at one toolkit."});
}

}  // namespace

Fit fit_of(const Software& software, const DriverLibrary& driver) {
  if (software.cuda == 0 || driver.cuda == 0) return Fit::kUnknown;
  if (major_of(software.cuda) > major_of(driver.cuda)) return Fit::kDriverTooOld;
  return software.cuda > driver.cuda ? Fit::kLimited : Fit::kMatched;
}

std::vector<Finding> judge_software(std::span<const Software> software, const Hardware& hardware) {
  Findings findings;
  check_toolkits(software, findings);
  for (const Software& one : software) {
    if (!one.in_use()) continue;
    // One in a wheel may rely on Python to load its dependencies first.
    if (one.taken && !one.load_error.empty())
      findings.push_back({"library_broken", kError,
                          format("{} does not load: {}.", one.label(), printable(one.load_error)),
                          "Install it again, with the libraries that it needs, or remove it."});
    check_driver(one, hardware.driver, findings);
    for (const FoundGpu& gpu : hardware.gpus)
      if (&gpu == &*std::ranges::find(hardware.gpus, gpu.capability, &FoundGpu::capability))
        check_gpu(one, gpu, findings);
    check_companions(one, software, findings);
    check_shadowing(one, software, findings);
  }
  return findings;
}

}  // namespace tenon::doctor
