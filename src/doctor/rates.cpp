#include "doctor/rates.h"

#include <algorithm>

#include "base/parallel.h"
#include "driver/device.h"
#include "driver/launch.h"
#include "jit/jit.h"
#include "kernels/target.h"

namespace tenon::doctor {
namespace {

/// Multiply-adds in a cycle of one multiprocessor; those of fp16 and int8 on its tensor cores.
struct Units {
  int capability;
  int fp32;
  int fp16;
  int int8;
};
constexpr Units kUnits[] = {{50, 128, 0, 0},       {52, 128, 0, 0},      {60, 64, 0, 0},        {61, 128, 0, 0},
                            {70, 64, 512, 0},      {75, 64, 512, 1024},  {80, 64, 1024, 2048},  {86, 128, 512, 1024},
                            {87, 128, 1024, 2048}, {89, 128, 512, 1024}, {90, 128, 2048, 4096}, {100, 128, 4096, 8192},
                            {120, 128, 512, 1024}};

constexpr const char* kCopySource = R"(
struct alignas(16) Words { unsigned words[4]; };
extern "C" __global__ void rate(Words* memory, unsigned count, int) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  memory[count + i] = memory[i];
}
)";

double products_per_cycle(const Units& units, Precision precision, const std::string& name) {
  if (precision == Precision::kFp32) return units.fp32;
  if (name.find("GTX") != std::string::npos) return 0;  // They have no tensor cores.
  if (precision == Precision::kInt8) return units.int8;
  // A GeForce sums floats in 32 bits at half its rate.
  const double half_width = name.find("GeForce") != std::string::npos ? units.fp16 / 2.0 : units.fp16;
  return precision == Precision::kTf32 ? half_width / 2 : precision == Precision::kFp8 ? 2 * half_width : half_width;
}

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
  constexpr std::pair<Precision, int> kSince[] = {{Precision::kFp32, 1},  {Precision::kTf32, 80},
                                                  {Precision::kFp16, 53}, {Precision::kBf16, 80},
                                                  {Precision::kInt8, 61}, {Precision::kFp8, 89}};
  std::vector<Precision> precisions;
  for (const auto& [precision, since] : kSince)
    if (capability >= since) precisions.push_back(precision);
  return precisions;
}

Rates peak_rates(const FoundGpu& gpu) {
  Rates rates = {.bytes_per_second = gpu.bytes_per_second};
  const Units* units = std::ranges::find(kUnits, gpu.capability, &Units::capability);
  if (units == std::end(kUnits)) return rates;
  for (const Precision precision : precisions_of(gpu.capability)) {
    const double rate = 2 * products_per_cycle(*units, precision, gpu.name) * gpu.multiprocessors * gpu.hertz;
    if (rate > 0) rates.operations.emplace_back(precision, rate);
  }
  return rates;
}

Rates measure_rates(int device) {
  const DeviceInfo& info = device_info(device);
  const Jit jit({}, Cache(""), info.driver_version);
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
