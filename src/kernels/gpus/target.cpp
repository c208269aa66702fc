#include "kernels/gpus/target.h"

#include <algorithm>

#include "base/error.h"
#include "engine/architecture.h"

namespace tenon {
namespace {

constexpr int kPortableSharedBytes = 99 * 1024;

struct TypicalGpu {
  int capability;
  int multiprocessors;
  double bytes_per_us;
  double products_per_cycle;
};

// T4, A100, RTX 3080, Orin, RTX 4080, H100, B200, Thor and RTX 5080. Each row stands until the next.
constexpr TypicalGpu kTypicalGpus[] = {{75, 40, 0.3e6, 512},  {80, 108, 1.5e6, 1024},  {86, 68, 0.7e6, 256},
                                       {87, 16, 0.2e6, 1024}, {89, 76, 0.7e6, 256},    {90, 132, 3.3e6, 1024},
                                       {100, 148, 6e6, 1024}, {110, 20, 0.25e6, 1024}, {120, 84, 0.9e6, 256}};

int capability_of(const std::string& arch) {
  const int capability = Architecture::named(arch).capability;
  if (capability < 75)
    fail(ErrorCode::kUnsupported,
         "{} is too old: Tenon needs sm_75 (Turing) or later; use --device cpu on this machine", arch);
  return capability;
}

}  // namespace

Target target_for(const std::string& arch, KernelSet kernels) {
  Target target{.arch = arch, .capability = capability_of(arch), .kernels = kernels};
  // Code for sm_80 also runs on 8.6 and 8.9, so only Hopper's own kernels go past what an RTX card has.
  target.shared_bytes = target.has_wgmma() ? 227 * 1024 : target.capability == 75 ? 64 * 1024 : kPortableSharedBytes;
  for (const TypicalGpu& gpu : kTypicalGpus) {
    if (gpu.capability > target.capability) break;
    target.multiprocessors = gpu.multiprocessors;
    target.bytes_per_us = gpu.bytes_per_us;
    target.products_per_cycle = gpu.products_per_cycle;
  }
  return target;
}

Target target_for(const std::string& arch, KernelSet kernels, const DeviceInfo& device) {
  Target target = target_for(arch, kernels);
  const Target typical = target_for(native_arch(device), kernels);
  target.shared_bytes = std::min(target.shared_bytes, device.shared_bytes_per_block);
  target.multiprocessors = device.multiprocessors;
  target.bytes_per_us = typical.bytes_per_us * device.multiprocessors / typical.multiprocessors;
  target.products_per_cycle = typical.products_per_cycle;
  return target;
}

std::string native_arch(const DeviceInfo& device) {
  return format("sm_{}{}", device.capability, device.capability == 90 ? "a" : "");
}

}  // namespace tenon
