#include "kernels/gpus/target.h"

#include <algorithm>

#include "base/architecture.h"
#include "base/error.h"
#include "kernels/gpus/gpus.h"

namespace tenon {
namespace {

constexpr int kPortableSharedBytes = 99 * 1024;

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
  const Architecture named = Architecture::named(arch);
  target.is_ptx = named.ptx;
  const Gpu& gpu = gpu_of(target.capability);
  target.has_bf16 = gpu.has(kHasBf16), target.has_tf32 = gpu.has(kHasTf32), target.has_fp8 = gpu.has(kHasFp8);
  target.has_async_copies = gpu.has(kHasAsyncCopies), target.has_two_four_mma = gpu.has(kHasTwoFourMma);
  target.has_dependent_launch = gpu.has(kHasDependentLaunch);
  if (kernels == KernelSet::kBest) {
    target.has_tma = gpu.has(kHasTma), target.has_clusters = gpu.has(kHasClusters);
    target.has_wgmma = gpu.has(kHasWgmma) && !target.is_ptx && named.suffix == 'a';
  }

  target.multiprocessor_shared_bytes = 1024 * gpu.unit.shared_kib;
  target.shared_bytes = target.multiprocessor_shared_bytes - gpu.reserved_shared_bytes();
  // Code for sm_80 also runs on 8.6 and 8.9, so only Hopper's own kernels go past what an RTX card has.
  if (!target.has_wgmma) target.shared_bytes = std::min(target.shared_bytes, kPortableSharedBytes);
  target.multiprocessors = gpu.typical.multiprocessors;
  target.bytes_per_us = gpu.typical.bytes_per_us;
  target.products_per_cycle = gpu.typical.mma_products;
  target.fp32_products_per_cycle = gpu.unit.fp32_products;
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
  return format("sm_{}{}", device.capability, gpu_of(device.capability).has(kHasWgmma) ? "a" : "");
}

}  // namespace tenon
