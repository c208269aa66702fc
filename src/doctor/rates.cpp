#include "doctor/rates.h"

#include <algorithm>

#include "base/parallel.h"
#include "driver/device.h"
#include "driver/launch.h"
#include "jit/jit.h"
#include "kernels/gpus/gpus.h"
#include "kernels/gpus/target.h"

namespace tenon::doctor {
namespace {

constexpr const char* kCopySource = R"(
struct alignas(16) Words { unsigned words[4]; };
extern "C" __global__ void rate(Words* memory, unsigned count, int) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  memory[count + i] = memory[i];
}
)";

/// The least of several runs, the first of which also raise the clock.
double seconds_of(int device, const std::string& image, unsigned blocks, void* memory, unsigned number, int rounds) {
  constexpr int kRuns = 12;
  const Module module(device, Bytes::own(std::string(image)));
  const LaunchShape shape = {.function = module.function("rate"), .grid = {blocks, 1, 1}, .threads = kRateThreads};
  std::array<void*, 3> arguments = {static_cast<void*>(&memory), &number, &rounds};
  const DeviceScope scope(device);
  const Stream stream(device);
  std::vector<Event> marks;
  marks.reserve(kRuns);
  for (int run = 0; run < kRuns; ++run) marks.emplace_back(device);
  for (Event& mark : marks) {
    launch_kernel(shape, arguments.data(), stream.handle(), false);
    mark.record(stream.handle());
  }
  stream.synchronize();
  double least = marks[1].milliseconds_since(marks[0]);
  for (int run = 2; run < kRuns; ++run) least = std::min(least, marks[run].milliseconds_since(marks[run - 1]));
  return least / 1e3;
}

}  // namespace

std::vector<Precision> precisions_of(int capability) {
  using enum Precision;
  std::vector<Precision> precisions = {kFp32, kTf32, kFp16, kBf16, kInt8, kFp8};
  std::erase_if(precisions, [&](Precision one) { return !gpu_of(capability).computes_in(one); });
  return precisions;
}

Rates peak_rates(const FoundGpu& gpu) {
  Rates rates = {.bytes_per_second = gpu.bytes_per_second};
  const Gpu& known = gpu_of(gpu.capability);
  if (known.capability != gpu.capability) return rates;
  for (const Precision precision : precisions_of(gpu.capability)) {
    const double rate = 2 * products_per_cycle(known, precision, gpu.name) * gpu.multiprocessors * gpu.hertz;
    if (rate > 0) rates.operations.emplace_back(precision, rate);
  }
  return rates;
}

Rates measure_rates(int device) {
  const DeviceInfo& info = device_info(device);
  const Jit jit({}, Cache(""), {info.driver_version, native_arch(info)});
  const std::vector<RateKernel> kernels = rate_kernels(info.capability);
  std::vector<std::string> images(kernels.size() + 1);
  parallel_for(std::ssize(images), [&](int64_t i) {
    images[i] = jit.compile(i < std::ssize(kernels) ? kernels[i].source : kCopySource, native_arch(info)).image;
  });

  // Far more than the L2 cache holds.
  constexpr size_t kBlockBytes = size_t{2} * 16 * kRateThreads;
  const size_t copy_blocks = std::min(size_t{2} << 30, free_device_bytes(device) / 2) / kBlockBytes;
  const DeviceBuffer memory(device, copy_blocks * kBlockBytes, "measuring its bandwidth");
  Rates rates;
  rates.bytes_per_second = static_cast<double>(memory.size()) /
                           seconds_of(device, images.back(), copy_blocks, memory.data(), copy_blocks * kRateThreads, 0);
  const unsigned blocks = 8 * info.multiprocessors;
  for (size_t i = 0; i < kernels.size(); ++i) {
    const double operations = kernels[i].operations_per_block_round * kernels[i].rounds * blocks;
    rates.operations.emplace_back(
        kernels[i].precision, operations / seconds_of(device, images[i], blocks, memory.data(), 0, kernels[i].rounds));
  }
  return rates;
}

}  // namespace tenon::doctor
