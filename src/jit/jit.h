#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/cache.h"

namespace tenon {

/// A file that kernel source may include.
struct DeviceHeader {
  std::string_view name;
  std::string_view text;
};

struct CompiledKernel {
  std::string image;  ///< A cubin, or for a "compute_" architecture PTX with its closing NUL.
  int registers = 0;  ///< These three are ptxas's figures, so zero for PTX.
  int spill_bytes = 0;
  int static_shared_bytes = 0;
  bool was_cached = false;
};

/// What is to run the kernels, which decides among several NVRTCs.
struct KernelConsumer {
  int driver_version = 0;  ///< 0: any.
  std::string arch;        ///< Empty: machine code for any GPU.
};

/// NVRTC behind a cache keyed by all that shapes the result. Safe to call from many threads.
class Jit {
 public:
  /// Finds NVRTC, or throws kNoCompiler saying where it looked and how to install it. Of several, it takes the newest
  /// whose code `consumer` loads. `headers` must outlive this. With `source_folder`, kernels carry line information,
  /// and the sources that it refers to are written there.
  Jit(std::span<const DeviceHeader> headers, Cache cache, const KernelConsumer& consumer = {},
      const std::string& source_folder = "");

  /// As CUDA counts: 13000 for 13.0.
  int version() const;
  /// The oldest driver that loads what this NVRTC makes for `arch`.
  int driver_version_needed(std::string_view arch) const;
  /// Changes whenever NVRTC, its options or any header does: for the keys of other caches.
  const std::string& fingerprint() const;

  /// Throws kUnsupported if this NVRTC does not know `arch`, and kInternal if the source has errors: a line of ours,
  /// then NVRTC's log. The result is cached until the source changes, or a header that it includes.
  CompiledKernel compile(const std::string& source, const std::string& arch) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace tenon
