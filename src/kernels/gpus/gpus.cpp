#include "kernels/gpus/gpus.h"

#include <algorithm>

namespace tenon {
namespace {

constexpr int kPascal = kHasFp16 | kHasInt8;
constexpr int kAmpere = kPascal | kHasBf16 | kHasTf32 | kHasAsyncCopies | kHasTwoFourMma;
constexpr int kAda = kAmpere | kHasFp8;
constexpr int kBlackwell = kAda | kHasDependentLaunch | kHasTma | kHasClusters;
constexpr int kHopper = kBlackwell | kHasWgmma;

constexpr Gpu kGpus[] = {
    {50, 0, {64, 32, 64, 128, 0, 0}},
    {52, 0, {64, 32, 96, 128, 0, 0}},
    {53, kHasFp16, {64, 32, 64, 128, 0, 0}},
    {60, kHasFp16, {64, 32, 64, 64, 0, 0}},
    {61, kPascal, {64, 32, 96, 128, 0, 0}},
    {70, kPascal, {64, 32, 96, 64, 512, 0}},
    {75, kPascal, {32, 16, 64, 64, 512, 1024}},
    {80, kAmpere, {64, 32, 164, 64, 1024, 2048}},
    {86, kAmpere, {48, 16, 100, 128, 512, 1024}},
    {87, kAmpere, {48, 16, 164, 128, 1024, 2048}},
    {89, kAda | kHasFp8Mma, {48, 24, 100, 128, 512, 1024}},
    {90, kHopper, {64, 32, 228, 128, 2048, 4096}},
    {100, kBlackwell, {64, 32, 228, 128, 4096, 8192}},
    {110, kBlackwell, {48, 24, 228, 128, 4096, 8192}},
    {120, kBlackwell | kHasFp8Mma, {48, 24, 100, 128, 512, 1024}},
};

}  // namespace

bool Gpu::computes_in(Precision precision) const {
  switch (precision) {
    case Precision::kTf32: return has(kHasTf32);
    case Precision::kFp16: return has(kHasFp16);
    case Precision::kBf16: return has(kHasBf16);
    case Precision::kInt8: return has(kHasInt8);
    case Precision::kFp8: return has(kHasFp8);
    case Precision::kFp32: break;
  }
  return true;
}

const Gpu& gpu_of(int capability) {
  const auto* after = std::ranges::upper_bound(kGpus, capability, {}, &Gpu::capability);
  return after == kGpus ? *after : after[-1];
}

double products_per_cycle(const Gpu& gpu, Precision precision, std::string_view card_name) {
  if (precision == Precision::kFp32) return gpu.unit.fp32_products;
  if (card_name.find("GTX") != std::string_view::npos) return 0;  // They have no tensor cores.
  if (precision == Precision::kInt8) return gpu.unit.int8_products;
  // A GeForce sums floats in 32 bits at half its rate.
  const double halves = gpu.unit.fp16_products / (card_name.find("GeForce") != std::string_view::npos ? 2.0 : 1.0);
  if (precision == Precision::kFp8) return gpu.has(kHasFp8) ? 2 * halves : halves;  // Else widened.
  if (!gpu.computes_in(precision)) return 0;
  return precision == Precision::kTf32 ? halves / 2 : halves;
}

}  // namespace tenon
