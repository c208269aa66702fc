// The program carries libtenon_trace.so inside it, so that it is still one file to copy.
#pragma once

#include <string>
#include <string_view>

namespace tenon::cli {

std::string_view trace_library_bytes();

/// A private temporary folder with the trace library unpacked. All of it goes with this.
class TraceFolder {
 public:
  TraceFolder();
  TraceFolder(const TraceFolder&) = delete;
  TraceFolder& operator=(const TraceFolder&) = delete;
  ~TraceFolder();

  const std::string& path() const { return path_; }
  /// A path that this process and its descendants can load.
  const std::string& library() const { return library_; }

 private:
  std::string path_;
  std::string library_;
  int memory_file_ = -1;
};

/// Where CUDA_PROFILE asks for the library, loads it, so that it is there when the driver starts.
void load_trace_library_if_needed();

}  // namespace tenon::cli
