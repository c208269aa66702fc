// The one search for NVRTC, CUPTI and nvJPEG.
#pragma once

#include <string>
#include <vector>

namespace tenon::platform {

/// The major versions of CUDA that Tenon can use, the newest first.
constexpr int kCudaMajors[] = {13, 12};

struct NvidiaLibrary {
  std::string_view stem;  ///< Such as "nvjpeg".
  const char* variable;   ///< With which users name its file or its folder.

  /// Such as "libnvjpeg.so.13".
  std::string file(int major) const;
};

/// The folders of platform/places.h that are searched.
std::vector<std::string> nvidia_folders();

/// Opens the one that the variable names, or else the newest that a driver of this version can run (0: any), from the
/// system's loader, `nvidia_folders` or `more_folders`. It is never closed. Null, with a `cause`, if none opens.
void* open_nvidia_library(const NvidiaLibrary& library, int driver_version, std::string& cause,
                          const std::vector<std::string>& more_folders = {});

}  // namespace tenon::platform
