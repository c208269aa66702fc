#include "doctor/places.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "doctor/files.h"
#include "io/text.h"
#include "jit/nvrtc.h"

namespace tenon::doctor {
namespace {

void append(std::vector<std::string>& list, const std::vector<std::string>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

/// The active ones first.
std::vector<std::string> environments() {
  const std::string home = variable("HOME");
  std::vector<std::string> found = {variable("VIRTUAL_ENV"), variable("CONDA_PREFIX")};
  for (const std::string& folder : folders_in("PATH"))
    if (exists(folder + "/python3")) found.push_back(folder_of(real_path(folder)));
  const std::string registered = content_of(home + "/.conda/environments.txt");
  for (const std::string_view line : split(registered, "\n")) found.emplace_back(line);
  for (const std::string& conda : {home + "/miniconda3", home + "/anaconda3", home + "/miniforge3",
                                   home + "/micromamba", variable("MAMBA_ROOT_PREFIX"), system_path("/opt/conda")}) {
    if (conda.empty()) continue;
    found.push_back(conda);
    append(found, entries_in(conda + "/envs"));
  }
  append(found, {home + "/.local", system_path("/usr/local"), system_path("/usr")});
  // That in which Tenon was built.
  if (system_path("").empty())
    for (const std::string& folder : nvrtc_folders())
      if (const size_t end = folder.rfind("/lib/python3"); end != std::string::npos)
        found.push_back(folder.substr(0, end));
  std::erase(found, "");
  return found;
}

/// The folders of NVIDIA's wheels, and of PyTorch's, which once held cuDNN itself.
std::vector<std::string> wheel_folders(const std::string& environment) {
  std::vector<std::string> folders;
  for (const std::string& python : entries_in(environment + "/lib", "python3")) {
    for (const std::string& packages : {python + "/site-packages", python + "/dist-packages"}) {
      for (const std::string& wheel : entries_in(packages + "/nvidia")) folders.push_back(wheel + "/lib");
      append(folders, {packages + "/tensorrt_libs", packages + "/torch/lib"});
    }
  }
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
  for (const std::string& path : cached_)
    if (std::ranges::count(all, folder_of(path)) == 0) all.push_back(folder_of(path));
  append(all, last_);
  return all;
}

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
  std::set<std::string> seen = {""};
  const auto add = [&](Place place) {
    place.folder = real_path(place.folder);
    if (seen.insert(place.folder).second) places.push_back(std::move(place));
  };
  for (const std::string& environment : environments()) {
    const std::string real = real_path(environment);
    const bool active = real == real_path(variable("VIRTUAL_ENV")) || real == real_path(variable("CONDA_PREFIX"));
    for (const std::string& folder : wheel_folders(environment)) add({folder, Source::kPip, real, active});
    if (exists(environment + "/conda-meta")) add({environment + "/lib", Source::kConda, real, active});
  }
  for (const std::string& folder : loader.folders()) add({folder});
  for (const std::string& toolkit : toolkit_folders())
    for (const char* folder : {"/lib64", "/lib", "/extras/CUPTI/lib64", "/compat"}) add({toolkit + folder});
  for (const std::string& parent : {system_path("/usr/local"), system_path("/opt"), variable("HOME")})
    for (const char* prefix : {"TensorRT", "tensorrt", "cudnn"})
      for (const std::string& unpacked : entries_in(parent, prefix)) add({unpacked + "/lib"});
  for (const char* folder : {"/usr/local/nvidia/lib64", "/usr/lib/wsl/lib", "/run/opengl-driver/lib"})
    add({system_path(folder)});
  return places;
}

}  // namespace tenon::doctor
