// Each kernel repeats one instruction on sums that stay in registers. Its operands are an argument, so that the
// compiler can work nothing out, and are zeros, which draw the least power.
#include "base/format.h"
#include "doctor/rates.h"

namespace tenon::doctor {
namespace {

constexpr int kWarp = 32;

constexpr std::string_view kFrame = R"(
extern "C" __global__ void __launch_bounds__({0}) rate(unsigned* out, unsigned zero, int rounds) {{
  __shared__ __align__(128) unsigned tile[2048];
  for (int i = threadIdx.x; i < 2048; i += {0}) tile[i] = zero;
  __syncthreads();
  const unsigned operand = tile[threadIdx.x];
  unsigned sums[{1}];
#pragma unroll
  for (int i = 0; i < {1}; ++i) sums[i] = tile[threadIdx.x + i];
  {2}
  for (int round = 0; round < rounds; ++round) {{
    {3}
  }}
  unsigned all = 0;
#pragma unroll
  for (int i = 0; i < {1}; ++i) {{
    asm volatile("" : "+r"(sums[i]) :: "memory");
    all |= sums[i];
  }}
  if (all != 0) *out = all;
}}
)";

std::string source_of(int sums, std::string_view prologue, std::string_view body) {
  return format(kFrame, kRateThreads, sums, prologue, body);
}

/// Such as "%0, %1" with a `step` of 1, or "%4, %4" with 0.
std::string operands(int first, int count, int step) {
  std::string text;
  for (int i = 0; i < count; ++i) text += format("{}%{}", i > 0 ? ", " : "", first + i * step);
  return text;
}

/// An instruction that updates `count` sums from `first` on, and whose next operand is `input`.
std::string statement(std::string_view instruction, int first, int count, std::string_view input) {
  std::string sums;
  for (int i = 0; i < count; ++i) sums += format("{}\"+r\"(sums[{}])", i > 0 ? ", " : "", first + i);
  return format("asm volatile(\"{}\" : {} : {});\n", instruction, sums, input);
}

RateKernel fma_kernel() {
  constexpr int kChains = 16, kRepeats = 16;
  std::string body;
  for (int i = 0; i < kChains * kRepeats; ++i)
    body += statement("fma.rn.f32 %0, %0, %1, %1;", i % kChains, 1, "\"r\"(operand)");
  return {Precision::kFp32, source_of(kChains, "", body), 2.0 * kChains * kRepeats * kRateThreads, 512};
}

struct MatrixProduct {
  Precision precision;
  std::string_view types;  ///< Of the result and the two operands.
  int depth;
  std::string_view wgmma_flags;
};
constexpr MatrixProduct kMatrixProducts[] = {{Precision::kTf32, "f32.tf32.tf32", 8, ", 1, 1"},
                                             {Precision::kFp16, "f32.f16.f16", 16, ", 1, 1, 0, 0"},
                                             {Precision::kBf16, "f32.bf16.bf16", 16, ", 1, 1, 0, 0"},
                                             {Precision::kInt8, "s32.s8.s8", 32, ""},
                                             {Precision::kFp8, "f32.e4m3.e4m3", 32, ", 1, 1"}};

RateKernel mma_kernel(const MatrixProduct& product, int capability) {
  constexpr int kChains = 8;
  // Turing's instructions are half as deep, and that for integers also half as high.
  const int halving = capability < 80 ? 2 : 1;
  const int rows = product.precision == Precision::kInt8 ? 16 / halving : 16;
  const int depth = product.depth / halving;
  const int sums = rows / 4;
  const std::string instruction =
      format("mma.sync.aligned.m{0}n8k{1}.row.col.{2}.{3} {{{4}}}, {{{5}}}, {{{6}}}, {{{4}}};", rows, depth,
             product.types, product.types.substr(0, 3), operands(0, sums, 1), operands(sums, sums / halving, 0),
             operands(sums, 2 / halving, 0));
  std::string body;
  for (int chain = 0; chain < kChains; ++chain) body += statement(instruction, chain * sums, sums, "\"r\"(operand)");
  return {product.precision, source_of(kChains * sums, "", body),
          2.0 * rows * 8 * depth * kChains * kRateThreads / kWarp, 2048};
}

RateKernel wgmma_kernel(const MatrixProduct& product) {
  constexpr int kSums = 128, kRepeats = 8, kGroups = kRateThreads / (4 * kWarp);
  // Both operands are `tile`, unswizzled: 128 bytes to the next core matrix in depth, and 256 to the next 8 rows.
  constexpr std::string_view kPrologue = R"(asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  const unsigned long long matrix = (__cvta_generic_to_shared(tile) >> 4 & 0x3FFF) | 8ULL << 16 | 16ULL << 32;)";
  const std::string instruction = format(
      "{{ .reg .pred add; setp.eq.u32 add, 0, 0; wgmma.mma_async.sync.aligned.m64n256k{0}.{1} {{{2}}}, %{3}, %{3}, "
      "add{4}; }}",
      product.depth, product.types, operands(0, kSums, 1), kSums, product.wgmma_flags);
  std::string body = R"(asm volatile("wgmma.fence.sync.aligned;" ::: "memory");)";
  for (int i = 0; i < kRepeats; ++i) body += statement(instruction, 0, kSums, "\"l\"(matrix)");
  body += R"(asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");)";
  return {product.precision, source_of(kSums, kPrologue, body), 2.0 * 64 * 256 * product.depth * kRepeats * kGroups,
          256};
}

}  // namespace

std::vector<RateKernel> rate_kernels(int capability) {
  std::vector<RateKernel> kernels = {fma_kernel()};
  for (const Precision precision : precisions_of(capability))
    for (const MatrixProduct& product : kMatrixProducts)
      if (product.precision == precision)
        kernels.push_back(capability == 90 ? wgmma_kernel(product) : mma_kernel(product, capability));
  return kernels;
}

}  // namespace tenon::doctor
