#include "platform/nvidia_libraries.h"

#include <dlfcn.h>

#include <filesystem>

#include "base/format.h"
#include "platform/files.h"
#include "platform/places.h"

namespace tenon::platform {

std::string NvidiaLibrary::file(int major) const { return format("lib{}.so.{}", stem, major); }

std::vector<std::string> nvidia_folders() {
  std::vector<std::string> folders;
  for (const Place& place : library_places(Loader()))
    if (place.searched) folders.push_back(place.folder);
  return folders;
}

void* open_nvidia_library(const NvidiaLibrary& library, int driver_version, std::string& cause,
                          const std::vector<std::string>& more_folders) {
  const std::string chosen = variable(library.variable);
  std::vector<std::string> folders = {chosen};
  if (std::error_code ignored; !chosen.empty() && !std::filesystem::is_directory(chosen, ignored)) {
    void* opened = dlopen(chosen.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (opened == nullptr) cause = format("it is not where {} says ({})", library.variable, printable(dlerror()));
    return opened;
  }
  if (chosen.empty()) {
    for (const std::vector<std::string>& more : {nvidia_folders(), more_folders})
      folders.insert(folders.end(), more.begin(), more.end());
  }
  std::vector<std::string> names;
  for (const int major : kCudaMajors) {
    // One that is newer than the driver would open and then not start.
    if (driver_version != 0 && major > driver_version / 1000) continue;
    names.push_back(library.file(major));
    for (const std::string& folder : folders) {
      const std::string path = folder.empty() ? names.back() : format("{}/{}", folder, names.back());
      if (void* opened = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL)) return opened;
    }
  }
  cause = format("no {} opens from {}", join(names, " or "),
                 chosen.empty() ? "the system's folders, a CUDA toolkit or pip's wheels" : quote(chosen));
  return nullptr;
}

}  // namespace tenon::platform
