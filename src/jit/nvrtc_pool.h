// NVRTC's front end holds one lock for the whole process, and takes about a quarter of each compilation, so threads
// alone keep no more than four cores busy.
#pragma once

#include <memory>
#include <mutex>

#include "jit/nvrtc.h"
#include "platform/process.h"

namespace tenon {

/// The bytes of the executable that a worker runs.
std::string_view nvrtc_worker_program();

/// Compiles for one caller at a time in this process, and for each further one in a worker process that ends with the
/// pool. Whatever a worker fails at is done here, so results and errors never depend on one.
class NvrtcPool {
 public:
  /// Throws kNoCompiler.
  explicit NvrtcPool(const NvrtcInstall& install, std::string_view program = nvrtc_worker_program());
  NvrtcPool(const NvrtcPool&) = delete;
  NvrtcPool& operator=(const NvrtcPool&) = delete;

  /// As Nvrtc::compile. Safe to call from many threads.
  Nvrtc::Output compile(const std::string& source, std::span<const DeviceHeader> headers, const std::string& arch,
                        const std::vector<std::string>& options);
  int compiled_by_workers() const;

 private:
  /// Null once a worker has failed to start, or has died.
  std::unique_ptr<Process> take_worker();

  const Nvrtc own_;
  const std::string builtins_;
  const std::string_view program_;
  std::mutex own_turn_;
  mutable std::mutex mutex_;  ///< Guards the rest.
  std::optional<CarriedProgram> carried_;
  std::vector<std::unique_ptr<Process>> idle_;
  bool workers_fail_ = false;
  int compiled_by_workers_ = 0;
};

}  // namespace tenon
