#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <tuple>

#include "base/architecture.h"
#include "base/cuda_version.h"
#include "base/environment.h"
#include "base/error.h"
#include "jit/nvrtc.h"
#include "platform/files.h"
#include "platform/nvidia_libraries.h"
#include "platform/places.h"

namespace tenon {
namespace {

constexpr platform::NvidiaLibrary kNvrtcLibrary = {"nvrtc", "TENON_NVRTC"};
constexpr std::string_view kBuiltins = "libnvrtc-builtins.so.";
/// JetPack 6's driver. Code that it loads also runs on an Orin with JetPack 7.
constexpr int kOldestOrinDriver = 12060;

/// The minor version in the name of the only builtins library of this major version.
std::optional<int> minor_version_in(const std::string& folder, int major) {
  const std::string prefix = format("{}{}.", kBuiltins, major);
  std::optional<int> found;
  for (const std::string& path : platform::entries_in(folder, prefix)) {
    const std::string name = platform::file_name(path);
    int minor = 0;
    if (std::from_chars(name.data() + prefix.size(), name.data() + name.size(), minor).ec != std::errc()) continue;
    if (minor < 0 || minor > 99 || (found && *found != minor)) return std::nullopt;
    found = minor;
  }
  return found;
}

NvrtcInstall install_at(const std::string& library, int version) {
  const std::string builtins = format("{}/{}{}", platform::folder_of(library), kBuiltins, cuda_version_text(version));
  return {library, platform::exists(builtins) ? builtins : "", version};
}

NvrtcInstall open_to_identify(const std::string& library) {
  const Nvrtc nvrtc({.library = library});
  return install_at(nvrtc.path(), nvrtc.version());
}

void add_if_it_opens(const std::string& library, std::vector<NvrtcInstall>& installs) {
  if (dlopen(library.c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr) installs.push_back(open_to_identify(library));
}

/// From NVIDIA's release notes, since asking an NVRTC means opening it. It errs towards yes: NVRTC has the last word.
bool knows_gpu(int nvrtc_version, std::string_view name) {
  const Architecture arch = Architecture::parse(name).value_or(Architecture());
  const int capability = arch.capability;
  if (capability == 101 && nvrtc_version >= 13000) return false;  // It became sm_110.
  if (capability == 88 || capability == 110) return nvrtc_version >= 13000;
  if (capability == 103 || capability == 121 || arch.suffix == 'f') return nvrtc_version >= 12090;
  return capability < 100 || nvrtc_version >= 12080;
}

bool driver_loads(const NvrtcInstall& install, const KernelConsumer& consumer) {
  const bool is_for_orin = Architecture::parse(consumer.arch).value_or(Architecture()).capability == 87;
  const int driver = consumer.driver_version == 0 && is_for_orin ? kOldestOrinDriver : consumer.driver_version;
  return driver == 0 || oldest_driver_for(install.version, consumer.arch) <= driver;
}

NvrtcInstall best_that_will_do(std::span<const NvrtcInstall> installs, const KernelConsumer& consumer) {
  const NvrtcInstall& best = best_nvrtc(installs, consumer);
  if (best.version < kOldestNvrtc)
    fail(ErrorCode::kNoCompiler, "{} is NVRTC {}, and Tenon needs {} or newer. {}", quote(best.library),
         cuda_version_text(best.version), cuda_version_text(kOldestNvrtc), nvrtc_cure(consumer.arch));
  if (!knows_gpu(best.version, consumer.arch))
    fail(ErrorCode::kUnsupported, "NVRTC {} cannot compile for {}. {}", cuda_version_text(best.version),
         quote(consumer.arch), nvrtc_cure(consumer.arch));
  return best;
}

NvrtcInstall chosen_nvrtc(const std::string& choice, const KernelConsumer& consumer) {
  const std::vector<NvrtcInstall> in_folder = nvrtc_installs_in(choice);
  if (!in_folder.empty()) return best_that_will_do(in_folder, consumer);
  if (dlopen(choice.c_str(), RTLD_LAZY | RTLD_LOCAL) == nullptr)
    fail(ErrorCode::kNoCompiler, "NVRTC is not where TENON_NVRTC says ({}). {}", printable(dlerror()),
         nvrtc_cure(consumer.arch));
  return best_that_will_do(std::array{open_to_identify(choice)}, consumer);
}

}  // namespace

std::vector<NvrtcInstall> nvrtc_installs_in(const std::string& folder) {
  std::vector<NvrtcInstall> installs;
  for (const int major : platform::kCudaMajors) {
    const std::string library = format("{}/{}", folder, kNvrtcLibrary.file(major));
    if (!platform::exists(library)) continue;
    if (const std::optional<int> minor = minor_version_in(folder, major))
      installs.push_back(install_at(library, 1000 * major + 10 * *minor));
    else
      add_if_it_opens(library, installs);
  }
  return installs;
}

int oldest_driver_for(int nvrtc_version, std::string_view arch) {
  // Machine code loads on any driver of the same major version; PTX needs one that knows its revision.
  return Architecture::parse(arch).value_or(Architecture()).ptx ? nvrtc_version : nvrtc_version / 1000 * 1000;
}

std::string nvrtc_cure(std::string_view arch) {
  constexpr int kLastOfCuda12 = 12090;
  return format("Install {} with `pip install --upgrade {}` in an active virtual environment{}",
                knows_gpu(kLastOfCuda12, arch) ? "NVRTC 12.9" : "NVRTC 13",
                knows_gpu(kLastOfCuda12, arch) ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc",
                variable(kNvrtcLibrary.variable).empty() ? ", or point TENON_NVRTC at such a libnvrtc.so"
                                                         : ", and unset TENON_NVRTC");
}

const NvrtcInstall& best_nvrtc(std::span<const NvrtcInstall> installs, const KernelConsumer& consumer) {
  TENON_ASSERT(!installs.empty());
  const auto merit = [&](const NvrtcInstall& install) {
    const bool loads = driver_loads(install, consumer);
    return std::tuple(install.version >= kOldestNvrtc, knows_gpu(install.version, consumer.arch),
                      loads && install.is_jetpacks, loads ? install.version : -install.version);
  };
  return *std::max_element(installs.begin(), installs.end(),
                           [&](const auto& a, const auto& b) { return merit(a) < merit(b); });
}

NvrtcInstall find_nvrtc(const KernelConsumer& consumer) {
  if (const std::string choice = variable(kNvrtcLibrary.variable); !choice.empty())
    return chosen_nvrtc(choice, consumer);
  const std::vector<std::string> folders = platform::nvidia_folders();
  std::vector<NvrtcInstall> installs;
  const std::string jetpack = platform::is_jetson() ? platform::real_path(platform::system_path("/usr/local")) : "";
  for (const std::string& folder : folders)
    for (NvrtcInstall& install : nvrtc_installs_in(folder)) {
      install.is_jetpacks = !jetpack.empty() && folder.starts_with(jetpack + "/cuda");
      installs.push_back(std::move(install));
    }
  // The loader may know further folders, such as a program's own, but asking it means opening a library of 100 MB.
  if (installs.empty())
    for (const int major : platform::kCudaMajors) add_if_it_opens(kNvrtcLibrary.file(major), installs);
  if (installs.empty())
    fail(ErrorCode::kNoCompiler, "building an engine needs NVRTC, NVIDIA's kernel compiler, which is in none of {}. {}",
         folders.empty() ? "the usual folders" : join(folders, ", ", quote), nvrtc_cure(consumer.arch));
  return best_that_will_do(installs, consumer);
}

}  // namespace tenon
