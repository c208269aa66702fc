#include "report/hardware.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "driver/api.h"
#include "driver/device.h"
#include "kernels/gpus/cost_model.h"
#include "kernels/gpus/gpus.h"

namespace tenon::report {
namespace {

double attribute_of(int device, CUdevice_attribute which) {
  CUdevice handle = 0;
  int value = 0;
  TENON_CUDA(cuDeviceGet, &handle, device);
  TENON_CUDA(cuDeviceGetAttribute, &value, which, handle);
  return value;
}

}  // namespace

Peaks peaks_of(const std::string& arch, std::optional<int> device) {
  const Target typical = target_for(arch, KernelSet::kBest);
  Peaks peaks = {"", typical.capability, typical.bytes_per_us};
  double cycles_per_us = kCyclesPerUs * typical.multiprocessors;
  if (device) {
    const DeviceInfo& info = device_info(*device);
    const double megahertz = attribute_of(*device, CU_DEVICE_ATTRIBUTE_CLOCK_RATE) / 1000;
    peaks = {info.name, info.capability, target_for(arch, KernelSet::kBest, info).bytes_per_us};
    cycles_per_us = (megahertz > 0 ? megahertz : kCyclesPerUs) * info.multiprocessors;
  }
  const Gpu& gpu = gpu_of(peaks.capability);
  using enum Precision;
  for (const Precision precision : {kFp32, kTf32, kFp16, kBf16, kInt8, kFp8}) {
    // What the tensor cores do not take runs on the plain units.
    const double products = std::max<double>(products_per_cycle(gpu, precision, peaks.gpu), gpu.unit.fp32_products);
    peaks.flops_per_us[std::string(name_of(precision))] = 2 * cycles_per_us * products;
  }
  return peaks;
}

double roofline_us(const StepInfo& info, const Peaks& peaks) {
  const double dense = peaks.flops_per_us.at(peaks.flops_per_us.contains(info.precision) ? info.precision : "fp32");
  return std::max(info.flops / (info.two_four ? 2 * dense : dense), info.bytes / peaks.bytes_per_us);
}

std::optional<double> occupancy_of(const Step& step, const Kernel& kernel, int capability) {
  if (kernel.registers <= 0 || kernel.static_shared_bytes < 0) return std::nullopt;
  // A multiprocessor has four quarters of 16,384 registers, which a warp takes in 256s.
  constexpr int64_t kQuarters = 4, kQuarterRegisters = 16384;
  const Gpu& gpu = gpu_of(capability);
  const Multiprocessor& unit = gpu.unit;
  const int64_t warps = ceil_div(int64_t{step.threads}, 32);
  const int64_t by_registers = kQuarterRegisters / round_up(int64_t{32} * kernel.registers, 256) * kQuarters / warps;
  const int64_t reserved = gpu.reserved_shared_bytes();
  const int64_t shared =
      round_up(reserved + step.shared_bytes + kernel.static_shared_bytes, int64_t{gpu.shared_step_bytes()});
  const int64_t by_shared = shared > 0 ? int64_t{1024} * unit.shared_kib / shared : unit.blocks;
  const int64_t blocks = std::min({by_registers, by_shared, unit.warps / warps, int64_t{unit.blocks}});
  return static_cast<double>(blocks * warps) / unit.warps;
}

}  // namespace tenon::report
