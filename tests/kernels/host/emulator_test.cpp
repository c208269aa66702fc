// The emulator reports each kind of fault that a GPU may let pass, and lets the same kernel pass once it is mended.
#include "kernels/host/emulator.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "kernels/host/host_kernels.h"

namespace tenon::emulator {
namespace {

struct Mistake {
  /// What stands between `/*` and `*/` mends it.
  std::string body;
  std::string report;
};

const Mistake kMistakes[] = {
    {"words[t] = t; /*__syncthreads();*/ out[t] = words[t ^ 32];", "with no barrier between"},
    {"words[t] = t; /*__syncwarp();*/ out[t] = words[t ^ 1];", "with no barrier between"},
    {"words[t] = t; __syncwarp(); /*__syncthreads();*/ out[t] = words[t % 32];", "with no barrier between"},
    {"out[t] = words[0]; /*__syncthreads();*/ if (t == 63) words[0] = 1;", "reads with no barrier between"},
    {"/*if (t == 0)*/ words[0] += 1;", "writes with no barrier between"},
    {"atomicAdd(words, 1); /*__syncthreads();*/ out[t] = words[0];", "atomically changes"},
    {"using Pair = Packed<u32, 2>; /*if (t == 0)*/ *reinterpret_cast<Pair*>(words) = Pair::from({});",
     "writes with no barrier between"},
    {"copy(t); ChunkCopy::close_group(); /*ChunkCopy::wait_for_groups<0>();*/ out[t] = shared[16 * t];",
     "was not waited for"},
    {"copy(t); /*ChunkCopy::close_group();*/ ChunkCopy::wait_for_groups<0>(); out[t] = shared[16 * t];",
     "was not waited for"},
    {"copy(t); ChunkCopy::close_group(); ChunkCopy::wait_for_groups<1 /*- 1*/>(); out[t] = shared[16 * t];",
     "was not waited for"},
    {"copy(t); ChunkCopy::close_group(); __syncthreads(); ChunkCopy::wait_for_groups<0>(); /*__syncthreads();*/"
     "u32 four[4]; load_matrices(four, shared_address(shared) + t % 32 * 16);",
     "of shared memory, which"},
    {"shared[961 + t /*- 1*/] = 0;", "byte 1024 of shared memory, which is out of bounds"},
    {"(words + 1)[t /*- 1*/] = 0;", "shared memory, which is out of bounds"},
    {"out[t + 1 /*- 1*/] = 0;", "writes 4 bytes out of bounds, at 256 in a buffer of 256"},
    {"out[t] = in[t - 1 /*+ 1*/];", "reads 4 bytes out of bounds, at -4"},
    {"u32* to = const_cast<u32*>(in); /*to = out;*/ to[t] = 0;", "writes an input"},
#ifndef __clang__  // It does not check the alignment of what is copied whole.
    {"out[t] = load_packed<4>(in + 2 /*+ 2*/).at[0];", "not aligned"},
#endif
    {"u32 pair[2] = {}; out[t] = pair[t % 3 /*% 2*/];", "out of bounds"},
    {"if (t != 5 /*|| true*/) __syncwarp(); __syncthreads();", "other lanes of its warp never come to"},
    {"while (*static_cast<volatile u32*>(out) == 0 /*&& false*/) __nanosleep(1);", "waits for what"},
};

KernelSource kernel_with(const std::string& body) {
  return {120,
          "#include \"kernels/device/ptx_sm75.cuh\"\n"
          "namespace tenon::device {\n"
          "extern \"C\" __global__ void tried(const u32* in, u32* out) {\n"
          "  extern __shared__ char shared[];\n"
          "  __shared__ u32 words[64];\n"
          "  const int t = threadIdx.x;\n"
          "  const auto copy = [&](int i) { ChunkCopy().begin(shared_address(shared) + 16 * i, in, 16); };\n  " +
              body + "\n}\n}\n",
          "tried"};
}

std::string mended(std::string body) {
  for (const char* mark : {"/*", "*/"}) body.erase(body.find(mark), 2);
  return body;
}

struct Outcome {
  std::string fault;
  std::vector<uint32_t> out = std::vector<uint32_t>(64);
};

Outcome outcome_of(const std::string& body, bool starts_early = false) {
  compile_for_host({kernel_with(body)});
  const std::vector<uint32_t> in(64);
  Outcome outcome;
  try {
    run_grid(
        {.kernel = host_kernel(kernel_with(body)),
         .threads = 64,
         .shared_bytes = 1024,
         .starts_early = starts_early,
         .arguments = {reinterpret_cast<uintptr_t>(in.data()), reinterpret_cast<uintptr_t>(outcome.out.data())},
         .regions = {{std::as_bytes(std::span(in)), Region::Use::kRead}, {std::as_bytes(std::span(outcome.out))}}});
  } catch (const Error& error) {
    outcome.fault = error.what();
  }
  return outcome;
}

using ::testing::HasSubstr;

TEST(Emulator, ReportsEachMistakeAndNotItsCure) {
  std::set<KernelSource> sources;
  for (const Mistake& mistake : kMistakes)
    sources.insert({kernel_with(mistake.body), kernel_with(mended(mistake.body))});
  compile_for_host(sources);
  for (const auto& [body, report] : kMistakes) {
    EXPECT_THAT(outcome_of(body).fault, HasSubstr(report)) << body;
    EXPECT_EQ(outcome_of(mended(body)).fault, "") << body;
  }
}

TEST(Emulator, AKernelThatStartsEarlyMustWait) {
  EXPECT_EQ(outcome_of("wait_for_dependencies(); out[t] = in[t];", true).fault, "");
  EXPECT_THAT(outcome_of("const u32 x = in[t]; wait_for_dependencies(); out[t] = x;", true).fault,
              HasSubstr("reads a tensor before it has waited"));
  EXPECT_THAT(outcome_of("", true).fault, HasSubstr("never waited"));
}

TEST(Emulator, SharedMemoryStartsAsNans) {
  EXPECT_THAT(outcome_of("out[t] = words[t] & reinterpret_cast<u32*>(shared)[t];").out, ::testing::Each(~0U));
}

TEST(Emulator, AFaultNamesItsThreadAndItsLine) {
  const std::string fault = outcome_of("if (t == 37) store_packed<1>(out + 64, {});").fault;
  EXPECT_THAT(fault, ::testing::AllOf(HasSubstr("thread 37 of block (0, 0, 0)"), HasSubstr("at common.cuh:"),
                                      HasSubstr("at tried:8")));
}

}  // namespace
}  // namespace tenon::emulator
