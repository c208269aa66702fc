#include <dirent.h>
#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <memory>
#include <optional>

#include "base/cuda_version.h"
#include "base/environment.h"
#include "base/error.h"
#include "jit/nvrtc.h"

namespace tenon {
namespace {

constexpr int kOldestNvrtc = 12000;
constexpr std::array kMajorVersions = {13, 12};
constexpr std::string_view kBuiltins = "libnvrtc-builtins.so.";
constexpr std::string_view kCure =
    "Install a CUDA toolkit (12 or newer), or run `pip install nvidia-cuda-nvrtc` in an active virtual environment, or "
    "point TENON_NVRTC at a libnvrtc.so";

std::string parent_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "" : path.substr(0, slash);
}

std::vector<std::string> names_in(const std::string& folder, std::string_view prefix) {
  std::vector<std::string> names;
  DIR* listing = opendir(folder.c_str());
  if (listing == nullptr) return names;
  while (const dirent* entry = readdir(listing))
    if (std::string_view(entry->d_name).starts_with(prefix)) names.emplace_back(entry->d_name);
  closedir(listing);
  std::sort(names.begin(), names.end());
  return names;
}

/// Whether the folder is this user's or root's. Code is never loaded from one that somebody else left in, say, /tmp.
bool is_trusted(const std::string& folder) {
  struct stat link = {};
  return lstat(folder.c_str(), &link) == 0 && (link.st_uid == geteuid() || link.st_uid == 0 || geteuid() == 0);
}

void add_wheels_in(const std::string& packages, std::vector<std::string>& folders) {
  for (const char* wheel : {"cu13", "cuda_nvrtc"}) folders.push_back(format("{}/nvidia/{}/lib", packages, wheel));
}

void add_wheel_folders(const std::string& environment, std::vector<std::string>& folders) {
  for (const std::string& python : names_in(environment + "/lib", "python3"))
    for (const char* packages : {"site-packages", "dist-packages"})
      add_wheels_in(format("{}/lib/{}/{}", environment, python, packages), folders);
}

/// Where pip has put NVIDIA's wheels if it also installed this code, as ENVIRONMENT/bin/tenon or PACKAGES/tenon/MODULE.
void add_own_wheel_folders(const std::string& program, std::vector<std::string>& folders) {
  const std::string environment = parent_of(parent_of(program));
  if (program.ends_with("/bin/tenon") && is_trusted(environment + "/lib")) add_wheel_folders(environment, folders);
  Dl_info own = {};
  if (dladdr(kBuiltins.data(), &own) == 0 || own.dli_fname == nullptr) return;
  const std::string package = parent_of(own.dli_fname);
  if (package.ends_with("/tenon") && is_trusted(parent_of(package) + "/nvidia"))
    add_wheels_in(parent_of(package), folders);
}

/// The minor version in the name of the only builtins library of this major version.
std::optional<int> minor_version_in(const std::string& folder, int major) {
  const std::string prefix = format("{}{}.", kBuiltins, major);
  std::optional<int> found;
  for (const std::string& name : names_in(folder, prefix)) {
    int minor = 0;
    if (std::from_chars(name.data() + prefix.size(), name.data() + name.size(), minor).ec != std::errc()) continue;
    if (minor < 0 || minor > 99 || (found && *found != minor)) return std::nullopt;
    found = minor;
  }
  return found;
}

NvrtcInstall install_at(const std::string& library, int version) {
  const std::string builtins = format("{}/{}{}", parent_of(library), kBuiltins, cuda_version_text(version));
  return {library, access(builtins.c_str(), R_OK) == 0 ? builtins : "", version};
}

NvrtcInstall open_to_identify(const std::string& library) {
  const Nvrtc nvrtc({.library = library});
  return install_at(nvrtc.path(), nvrtc.version());
}

void add_if_it_opens(const std::string& library, std::vector<NvrtcInstall>& installs) {
  if (dlopen(library.c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr) installs.push_back(open_to_identify(library));
}

/// From NVIDIA's release notes, since asking an NVRTC means opening it. It errs towards yes: NVRTC has the last word.
bool knows_gpu(int nvrtc_version, std::string_view arch) {
  int capability = 0;
  const std::string_view number = arch.substr(arch.find('_') + 1);
  std::from_chars(number.data(), number.data() + number.size(), capability);
  if (capability == 101 && nvrtc_version >= 13000) return false;  // It became sm_110.
  if (capability == 88 || capability == 110) return nvrtc_version >= 13000;
  if (capability == 103 || capability == 121 || arch.ends_with('f')) return nvrtc_version >= 12090;
  return capability < 100 || nvrtc_version >= 12080;
}

bool driver_loads(const NvrtcInstall& install, const KernelConsumer& consumer) {
  return consumer.driver_version == 0 || oldest_driver_for(install.version, consumer.arch) <= consumer.driver_version;
}

NvrtcInstall chosen_nvrtc(const std::string& choice, const KernelConsumer& consumer) {
  const std::vector<NvrtcInstall> in_folder = nvrtc_installs_in(choice);
  if (!in_folder.empty()) return best_nvrtc(in_folder, consumer);
  if (dlopen(choice.c_str(), RTLD_LAZY | RTLD_LOCAL) == nullptr)
    fail(ErrorCode::kNoCompiler, "NVRTC is not where TENON_NVRTC says ({}). {}", printable(dlerror()), kCure);
  NvrtcInstall install = open_to_identify(choice);
  if (install.version < kOldestNvrtc)
    fail(ErrorCode::kNoCompiler, "{} is NVRTC {}, which is too old. {}", quote(choice),
         cuda_version_text(install.version), kCure);
  return install;
}

}  // namespace

std::vector<std::string> nvrtc_folders() {
  std::vector<std::string> folders;
  const std::string loader_path = variable("LD_LIBRARY_PATH");
  for (size_t start = 0; start < loader_path.size();) {
    const size_t end = std::min(loader_path.find(':', start), loader_path.size());
    if (end > start) folders.push_back(loader_path.substr(start, end - start));
    start = end + 1;
  }
  if (const std::string home = variable("CUDA_HOME"); !home.empty())
    folders.insert(folders.end(), {home + "/lib64", home + "/lib"});
  folders.emplace_back("/usr/local/cuda/lib64");
  if (const std::string active = variable("VIRTUAL_ENV"); !active.empty()) add_wheel_folders(active, folders);
  std::array<char, PATH_MAX> program{};
  if (readlink("/proc/self/exe", program.data(), program.size() - 1) > 0)
    for (std::string folder = parent_of(program.data()); !folder.empty(); folder = parent_of(folder))
      if (is_trusted(folder + "/.venv")) add_wheel_folders(folder + "/.venv", folders);
  add_own_wheel_folders(program.data(), folders);
  return folders;
}

std::vector<NvrtcInstall> nvrtc_installs_in(const std::string& folder) {
  std::vector<NvrtcInstall> installs;
  for (const int major : kMajorVersions) {
    const std::string library = format("{}/libnvrtc.so.{}", folder, major);
    if (access(library.c_str(), R_OK) != 0) continue;
    if (const std::optional<int> minor = minor_version_in(folder, major))
      installs.push_back(install_at(library, 1000 * major + 10 * *minor));
    else
      add_if_it_opens(library, installs);
  }
  return installs;
}

int oldest_driver_for(int nvrtc_version, std::string_view arch) {
  // Machine code loads on any driver of the same major version; PTX needs one that knows its revision.
  return arch.starts_with("compute_") ? nvrtc_version : nvrtc_version / 1000 * 1000;
}

const NvrtcInstall& best_nvrtc(std::span<const NvrtcInstall> installs, const KernelConsumer& consumer) {
  TENON_ASSERT(!installs.empty());
  const auto merit = [&](const NvrtcInstall& install) {
    return std::pair(knows_gpu(install.version, consumer.arch),
                     driver_loads(install, consumer) ? install.version : -install.version);
  };
  return *std::max_element(installs.begin(), installs.end(),
                           [&](const auto& a, const auto& b) { return merit(a) < merit(b); });
}

NvrtcInstall find_nvrtc(const KernelConsumer& consumer) {
  if (const std::string choice = variable("TENON_NVRTC"); !choice.empty()) return chosen_nvrtc(choice, consumer);
  const std::vector<std::string> folders = nvrtc_folders();
  std::vector<NvrtcInstall> installs;
  for (const std::string& folder : folders)
    for (NvrtcInstall& install : nvrtc_installs_in(folder)) installs.push_back(std::move(install));
  // The loader's own folders come last, because asking it means opening a library of 100 MB.
  if (installs.empty() || !driver_loads(best_nvrtc(installs, consumer), consumer))
    for (const int major : kMajorVersions) add_if_it_opens(format("libnvrtc.so.{}", major), installs);
  if (installs.empty())
    fail(ErrorCode::kNoCompiler,
         "building an engine needs NVRTC, NVIDIA's kernel compiler, which is not in the system's library folders or in "
         "{}. {}",
         join(folders, ", ", quote), kCure);
  return best_nvrtc(installs, consumer);
}

}  // namespace tenon
