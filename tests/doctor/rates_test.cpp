#include "doctor/rates.h"

#include <gtest/gtest.h>

#include <map>

#include "driver/device.h"
#include "jit/jit.h"
#include "kernels/gpus/target.h"
#include "support/gpu.h"

namespace tenon::doctor {
namespace {

std::map<Precision, double> teraops(const Rates& rates) {
  std::map<Precision, double> table;
  for (const auto& [precision, rate] : rates.operations) table[precision] = rate / 1e12;
  return table;
}

std::map<Precision, double> peaks(const char* name, int capability, int multiprocessors, double gigahertz) {
  return teraops(peak_rates(
      {.name = name, .capability = capability, .multiprocessors = multiprocessors, .hertz = gigahertz * 1e9}));
}

TEST(Rates, PeaksAreThoseOfTheDataSheets) {
  using enum Precision;
  EXPECT_NEAR(peaks("Tesla T4", 75, 40, 1.59)[kFp16], 65, 0.5);
  EXPECT_NEAR(peaks("NVIDIA A100", 80, 108, 1.41)[kFp32], 19.5, 0.1);
  EXPECT_NEAR(peaks("NVIDIA A100", 80, 108, 1.41)[kTf32], 156, 0.5);
  EXPECT_NEAR(peaks("NVIDIA H100", 90, 132, 1.83)[kFp8], 1979, 1);
  EXPECT_NEAR(peaks("NVIDIA GeForce RTX 4090", 89, 128, 2.52)[kBf16], 165.2, 0.1);
  EXPECT_NEAR(peaks("NVIDIA GeForce RTX 4090", 89, 128, 2.52)[kInt8], 660.6, 0.1);
  EXPECT_EQ(peaks("NVIDIA GeForce GTX 1660", 75, 22, 1.785).size(), 1);
  EXPECT_TRUE(peaks("Yet to come", 150, 200, 2).empty());
}

TEST(Rates, KernelsCompileWithoutSpills) {
  const Jit jit({}, Cache(""));
  for (const int capability : {75, 89, 90, 120}) {
    const std::vector<RateKernel> kernels = rate_kernels(capability);
    EXPECT_EQ(kernels.size(), precisions_of(capability).size());
    for (const RateKernel& kernel : kernels)
      EXPECT_EQ(jit.compile(kernel.source, native_arch({.capability = capability})).spill_bytes, 0) << capability;
  }
}

TEST(RatesOnGpu, EveryPrecisionAndTheMemoryAreMeasured) {
  TENON_SKIP_WITHOUT_GPU();
  const Rates rates = measure_rates(0);
  EXPECT_GT(rates.bytes_per_second, 30e9);
  EXPECT_GT(teraops(rates)[Precision::kFp32], 0.5);
  EXPECT_EQ(rates.operations.size(), precisions_of(device_info(0).capability).size());
}

}  // namespace
}  // namespace tenon::doctor
