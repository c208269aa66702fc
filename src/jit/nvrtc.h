#pragma once

#include <span>
#include <string>
#include <vector>

#include "jit/jit.h"

namespace tenon {

/// The release that PyTorch long shipped.
constexpr int kOldestNvrtc = 12010;

/// An NVRTC on disk.
struct NvrtcInstall {
  std::string library;
  std::string builtins;      ///< The libnvrtc-builtins that it needs, or empty if that is left to the system's loader.
  int version = 0;           ///< As CUDA counts.
  bool is_jetpacks = false;  ///< It is in a Jetson's own toolkit, which was built for that board.
};

/// Those in `folder`. Their versions come from file names where possible, so that none need be opened.
std::vector<NvrtcInstall> nvrtc_installs_in(const std::string& folder);
/// The oldest driver that loads what this version of NVRTC makes for `arch`.
int oldest_driver_for(int nvrtc_version, std::string_view arch);
/// A sentence that names the package with an NVRTC for `arch`, on the oldest driver that such a GPU can have.
std::string nvrtc_cure(std::string_view arch);
/// Of those that know the consumer's GPU and whose code its driver loads, JetPack's, or else the newest. Failing that,
/// the nearest to it.
const NvrtcInstall& best_nvrtc(std::span<const NvrtcInstall> installs, const KernelConsumer& consumer);
/// The one that TENON_NVRTC names, else the best of all. Throws kNoCompiler, or kUnsupported if it does not know
/// the GPU.
NvrtcInstall find_nvrtc(const KernelConsumer& consumer = {});

/// An opened NVRTC. Safe to call from many threads.
class Nvrtc {
 public:
  /// Throws kNoCompiler.
  explicit Nvrtc(const NvrtcInstall& install);
  int version() const { return version_; }
  /// The file that the loader opened.
  std::string path() const;

  struct Output {
    std::string image;
    std::string log;
  };
  /// Throws as Jit::compile does.
  Output compile(const std::string& source, std::span<const DeviceHeader> headers, const std::string& arch,
                 std::vector<std::string> options) const;

 private:
  template <class... Args>
  int call(const char* name, Args... arguments) const;
  std::string read(void* program, const char* size_function, const char* function) const;

  void* library_ = nullptr;
  int version_ = 0;
};

}  // namespace tenon
