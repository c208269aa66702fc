#include "platform/places.h"

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "platform/files.h"

namespace tenon::platform {
namespace {

void append(std::vector<std::string>& list, const std::vector<std::string>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

/// Whether the folder is this user's or root's. Code is never loaded from one that somebody else left in, say, /tmp.
bool is_trusted(const std::string& folder) {
  struct stat link = {};
  return lstat(folder.c_str(), &link) == 0 && (link.st_uid == geteuid() || link.st_uid == 0 || geteuid() == 0);
}

/// That in which Tenon was built, or into which pip put it as ENVIRONMENT/bin/tenon.
std::vector<std::string> own_environments() {
  std::vector<std::string> found;
  const std::string program = real_path(system_path("/proc/self/exe"));
  for (std::string folder = folder_of(program); folder.size() > 1; folder = folder_of(folder))
    if (is_trusted(folder + "/.venv")) found.push_back(folder + "/.venv");
  const std::string environment = folder_of(folder_of(program));
  if (program.ends_with("/bin/tenon") && is_trusted(environment + "/lib")) found.push_back(environment);
  return found;
}

/// Where pip has put NVIDIA's wheels if it also installed this code, as PACKAGES/tenon/MODULE.
std::string own_packages() {
  Dl_info own = {};
  if (dladdr(reinterpret_cast<void*>(&own_packages), &own) == 0 || own.dli_fname == nullptr) return "";
  const std::string package = folder_of(own.dli_fname);
  return package.ends_with("/tenon") && is_trusted(folder_of(package) + "/nvidia") ? folder_of(package) : "";
}

/// Those into which the user's `pip install` may have gone, the active ones first.
std::vector<std::string> near_environments() {
  std::vector<std::string> found = {variable("VIRTUAL_ENV"), variable("CONDA_PREFIX")};
  for (const std::string& folder : folders_in("PATH"))
    if (folder.starts_with('/') && exists(folder + "/python3")) found.push_back(folder_of(real_path(folder)));
  append(found, own_environments());
  append(found, {variable("HOME") + "/.local", system_path("/usr/local"), system_path("/usr")});
  return found;
}

std::vector<std::string> conda_environments() {
  const std::string home = variable("HOME");
  std::vector<std::string> found = items_in(content_of(home + "/.conda/environments.txt"), '\n');
  for (const std::string& conda : {home + "/miniconda3", home + "/anaconda3", home + "/miniforge3",
                                   home + "/micromamba", variable("MAMBA_ROOT_PREFIX"), system_path("/opt/conda")}) {
    if (conda.empty()) continue;
    found.push_back(conda);
    append(found, entries_in(conda + "/envs"));
  }
  return found;
}

/// The folders of NVIDIA's wheels, and of PyTorch's, which once held cuDNN itself.
std::vector<std::string> wheel_folders(const std::string& packages) {
  std::vector<std::string> folders;
  for (const std::string& wheel : entries_in(packages + "/nvidia")) folders.push_back(wheel + "/lib");
  append(folders, {packages + "/tensorrt_libs", packages + "/torch/lib"});
  return folders;
}

}  // namespace

std::vector<std::string> paths_in_loader_cache(std::string_view content) {
  // Until glibc 2.32, a table in an older format came first.
  const size_t start = content.find("glibc-ld.so.cache1.1");
  if (start == std::string_view::npos) return {};
  content.remove_prefix(start);
  constexpr size_t kCountAt = 20, kHeaderBytes = 48, kEntryBytes = 24, kPathAt = 8, kLongestPath = 4096;
  constexpr uint32_t kMostEntries = 100'000, kMachineBits = 0xFF00;
  const auto number_at = [&](size_t offset) {
    uint32_t number = 0;
    if (offset + sizeof number <= content.size()) std::memcpy(&number, content.data() + offset, sizeof number);
    return number;
  };
  std::vector<std::string> paths;
  for (size_t i = 0; i < std::min(number_at(kCountAt), kMostEntries); ++i) {
    const size_t entry = kHeaderBytes + i * kEntryBytes;
    if (entry + kEntryBytes > content.size()) break;
    const std::string_view path = content.substr(std::min<size_t>(number_at(entry + kPathAt), content.size()));
    if ((number_at(entry) & kMachineBits) != 0 && path.starts_with('/'))
      paths.emplace_back(path.substr(0, path.substr(0, kLongestPath).find('\0')).substr(0, kLongestPath));
  }
  return paths;
}

Loader::Loader() : first_(folders_in("LD_LIBRARY_PATH")) {
  for (const std::string& path : paths_in_loader_cache(content_of(system_path("/etc/ld.so.cache"))))
    cached_.push_back(system_path(path));
  for (const char* folder : {"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64"})
    if (exists(system_path(folder))) last_.push_back(system_path(folder));
  // Where /usr/lib64 is a folder of its own with the C library in it, /usr/lib has the 32-bit libraries.
  if (real_path(system_path("/usr/lib64")) == real_path(system_path("/usr/lib")) ||
      !exists(system_path("/usr/lib64/libc.so.6")))
    last_.push_back(system_path("/usr/lib"));
}

std::string Loader::find(const std::string& name) const {
  const std::string ending = "/" + name;
  for (const std::string& folder : first_)
    if (exists(folder + ending)) return folder + ending;
  for (const std::string& path : cached_)
    if (path.ends_with(ending) && exists(path)) return path;
  for (const std::string& folder : last_)
    if (exists(folder + ending)) return folder + ending;
  return "";
}

std::vector<std::string> Loader::folders() const {
  std::vector<std::string> all = first_;
  for (const std::string_view path : cached_)
    if (const std::string_view folder = path.substr(0, path.rfind('/')); std::ranges::count(all, folder) == 0)
      all.emplace_back(folder);
  append(all, last_);
  return all;
}

bool is_jetson() { return exists(system_path("/etc/nv_tegra_release")); }

std::vector<std::string> toolkit_folders() {
  std::vector<std::string> folders;
  for (const std::string& folder : folders_in("PATH"))
    if (exists(folder + "/nvcc")) folders.push_back(folder_of(folder_of(real_path(folder + "/nvcc"))));
  append(folders, {variable("CUDA_HOME"), variable("CUDA_PATH")});
  for (const char* parent : {"/usr/local", "/opt"}) append(folders, entries_in(system_path(parent), "cuda"));
  std::erase(folders, "");
  return folders;
}

std::vector<Place> library_places(const Loader& loader) {
  std::vector<Place> places;
  const auto add = [&](Place place) {
    place.folder = real_path(place.folder);
    if (place.folder.empty()) return;
    if (const auto known = std::ranges::find(places, place.folder, &Place::folder); known != places.end())
      known->searched |= place.searched;
    else
      places.push_back(std::move(place));
  };
  const auto add_environment = [&](const std::string& environment, bool searched) {
    const std::string real = real_path(environment);
    if (real.empty()) return;
    const bool active = real == real_path(variable("VIRTUAL_ENV")) || real == real_path(variable("CONDA_PREFIX"));
    for (const std::string& python : entries_in(real + "/lib", "python3"))
      for (const char* packages : {"/site-packages", "/dist-packages"})
        for (const std::string& folder : wheel_folders(python + packages))
          add({folder, Source::kPip, real, active, searched});
    if (exists(real + "/conda-meta")) add({real + "/lib", Source::kConda, real, active, searched});
  };
  if (const std::string packages = own_packages(); !packages.empty())
    for (const std::string& folder : wheel_folders(packages)) add({folder, Source::kPip, packages});
  for (const std::string& environment : near_environments()) add_environment(environment, true);
  for (const std::string& environment : conda_environments()) add_environment(environment, false);
  for (const std::string& folder : loader.folders()) add({folder});
  for (const std::string& toolkit : toolkit_folders())
    for (const char* folder : {"/lib64", "/lib", "/extras/CUPTI/lib64", "/compat"}) add({toolkit + folder});
  for (const std::string& parent : {system_path("/usr/local"), system_path("/opt"), variable("HOME")})
    for (const char* prefix : {"TensorRT", "tensorrt", "cudnn"})
      for (const std::string& unpacked : entries_in(parent, prefix))
        add({.folder = unpacked + "/lib", .searched = false});
  for (const char* folder : {"/usr/local/nvidia/lib64", "/usr/lib/wsl/lib", "/run/opengl-driver/lib"})
    add({system_path(folder)});
  // The drivers of JetPack 5, of 6, and of 7 for Orin and for Thor.
  for (const char* folder : {"/usr/lib/aarch64-linux-gnu/tegra", "/usr/lib/aarch64-linux-gnu/nvidia",
                             "/opt/nvidia/l4t-gpu-libs/nvgpu", "/opt/nvidia/l4t-gpu-libs/openrm"})
    add({system_path(folder)});
  return places;
}

}  // namespace tenon::platform
