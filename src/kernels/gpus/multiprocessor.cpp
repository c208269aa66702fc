#include "kernels/gpus/multiprocessor.h"

#include <algorithm>

namespace tenon {
namespace {

constexpr Multiprocessor kMultiprocessors[] = {
    {50, 64, 32, 64, 128, 0, 0},         {52, 64, 32, 96, 128, 0, 0},        {60, 64, 32, 64, 64, 0, 0},
    {61, 64, 32, 96, 128, 0, 0},         {70, 64, 32, 96, 64, 512, 0},       {75, 32, 16, 64, 64, 512, 1024},
    {80, 64, 32, 164, 64, 1024, 2048},   {86, 48, 16, 100, 128, 512, 1024},  {87, 48, 16, 164, 128, 1024, 2048},
    {89, 48, 24, 100, 128, 512, 1024},   {90, 64, 32, 228, 128, 2048, 4096}, {100, 64, 32, 228, 128, 4096, 8192},
    {110, 48, 24, 228, 128, 4096, 8192}, {120, 48, 24, 100, 128, 512, 1024}};

}  // namespace

const Multiprocessor& multiprocessor_of(int capability) {
  const auto* after = std::ranges::upper_bound(kMultiprocessors, capability, {}, &Multiprocessor::capability);
  return after == kMultiprocessors ? *after : after[-1];
}

double products_per_cycle(const Multiprocessor& unit, Precision precision, std::string_view gpu_name) {
  if (precision == Precision::kFp32) return unit.fp32_products;
  if (gpu_name.find("GTX") != std::string_view::npos) return 0;  // They have no tensor cores.
  if (precision == Precision::kInt8) return unit.int8_products;
  // A GeForce sums floats in 32 bits at half its rate.
  const double halves = unit.fp16_products / (gpu_name.find("GeForce") != std::string_view::npos ? 2.0 : 1.0);
  if (precision == Precision::kFp16) return halves;
  if (precision == Precision::kFp8) return unit.capability >= 89 ? 2 * halves : halves;  // Else widened.
  if (unit.capability < 80) return 0;
  return precision == Precision::kTf32 ? halves / 2 : halves;
}

}  // namespace tenon
