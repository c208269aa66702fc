#pragma once

#include <span>
#include <string>
#include <vector>

#include "jit/jit.h"

namespace tenon {

/// NVRTC compiles text in memory, and debuggers show files. This writes each text to a folder, and heads what NVRTC
/// gets with a #line that names the file as if that folder were /tenon-sources, so that no engine tells where it is.
/// Safe to call from many threads.
class SourceFiles {
 public:
  /// Makes the folder and writes the headers, or throws kIo.
  SourceFiles(const std::string& folder, std::span<const DeviceHeader> headers);
  SourceFiles(const SourceFiles&) = delete;
  SourceFiles& operator=(const SourceFiles&) = delete;

  std::span<const DeviceHeader> headers() const { return headers_; }
  /// Writes a kernel's source, and gives the text to compile.
  std::string add(const std::string& source) const;

 private:
  std::string save(const std::string& name, std::string_view text) const;

  std::string folder_;
  std::vector<std::string> texts_;
  std::vector<DeviceHeader> headers_;
};

}  // namespace tenon
