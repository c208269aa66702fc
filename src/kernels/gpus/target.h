#pragma once

#include <string>

#include "base/device_info.h"

namespace tenon {

enum class KernelSet : uint8_t {
  kBest,      ///< Whatever the GPU has.
  kPortable,  ///< The mma.sync loop within 99 KB of shared memory, as on an RTX card.
  kGeneric,   ///< Only the plain kernels that the others are checked against.
};

/// The GPU that kernels are made for, which need not be in this machine.
struct Target {
  std::string arch;    ///< NVRTC's name.
  int capability = 0;  ///< That of `arch`, which may be below the GPU's.
  KernelSet kernels = KernelSet::kBest;
  bool is_ptx = false;          ///< The driver then compiles it, for whichever later GPU it meets.
  int shared_bytes = 0;         ///< The most that one block may use.
  int plugin_shared_bytes = 0;  ///< The same for a user's kernel: all that the card gives a block.

  // What kernels may use: the GPU has it, `arch` reaches it, and `kernels` allows it. gpus.h says what each is.
  bool has_bf16 = false;
  bool has_tf32 = false;
  bool has_fp8 = false;
  bool has_async_copies = false;
  bool has_two_four_mma = false;
  bool has_dependent_launch = false;
  bool has_tma = false;
  bool has_clusters = false;
  bool has_wgmma = false;
  bool has_later_wgmma = false;  ///< Its forms for 2:4 weights and for unsigned bytes, which came with later NVRTCs.
  bool has_native_fp8 = false;   ///< Without it, 8-bit floats save memory but are multiplied as 16-bit ones.

  // For the cost model only.
  int multiprocessors = 0;
  int multiprocessor_shared_bytes = 0;
  double bytes_per_us = 0;        ///< Of device memory.
  double products_per_cycle = 0;  ///< Of 16-bit floats, by one multiprocessor's tensor cores through mma.sync.
  int fp32_products_per_cycle = 0;
};

/// A typical GPU of an architecture such as "sm_86", "sm_90a" or "compute_75". Throws kInvalidArgument for a name of
/// another form, and kUnsupported for one before sm_75.
Target target_for(const std::string& arch, KernelSet kernels);
/// The same, with the figures of the GPU that will run it.
Target target_for(const std::string& arch, KernelSet kernels, const DeviceInfo& device);
/// Without what that version of NVRTC cannot compile.
Target within_nvrtc(Target target, int nvrtc_version);
/// The architecture that gets the most from `device`.
std::string native_arch(const DeviceInfo& device);

}  // namespace tenon
