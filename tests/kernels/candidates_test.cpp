// The candidates that the tuner may pick, run where there is a GPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <sstream>

#include "base/parallel.h"
#include "base/sparse_status.h"
#include "cpu/cpu.h"
#include "driver/api.h"
#include "jit/nvrtc.h"
#include "kernels/candidate_attempts.h"
#include "kernels/random/networks.h"
#include "runtime/engine.h"
#include "runtime/timing.h"
#include "support/gpu.h"
#include "tune/linker.h"

namespace tenon::testing {
namespace {

std::string message_of(const std::function<void()>& check) {
  try {
    check();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

/// Only a sparse network's cases have one.
std::string expected_fault(const TensorMap& outputs) {
  if (!outputs.contains("status")) return "";
  return message_of([&] { check_sparse_status(outputs.at("status").elements<int32_t>().first<4>()); });
}

/// Gives the message of the fault that a kernel reported, if any.
std::string run_on_gpu(const Attempt& attempt, const Target& target, const KernelStore& kernels, const Sizes& sizes,
                       Memory& memory) {
  constexpr size_t kGuard = 256;
  // Under compute-sanitizer, which sees where allocations end, guards would only hide an overrun.
  const size_t guard = std::getenv("NV_SANITIZER_INJECTION_PORT_BASE") ? 0 : kGuard;
  Program program = {std::string(kNetworkProgram)};
  PortBuffers ports;
  std::vector<Address> addresses;
  for (const std::vector<std::byte>& bytes : memory) {
    const int port = static_cast<int>(addresses.size());
    DeviceBuffer& buffer = ports.inputs.emplace_back(0, std::max<size_t>(bytes.size() + 2 * guard, 1));
    buffer.fill(0xFF), buffer.upload(bytes, guard);
    program.signature.inputs.push_back({std::to_string(port), DType::kU8, {static_cast<int64_t>(buffer.size())}});
    addresses.push_back({Address::Space::kInput, port, static_cast<int64_t>(guard)});
  }
  Linker linker(target);
  const std::vector<std::vector<Tensor>> constants = pack_constants(attempt.launches, false);
  for (int i = 0; i < std::ssize(attempt.launches); ++i) {
    const Launch& launch = attempt.launches[i];
    program.steps.push_back(at_sizes(linker.link(launch, kernels[launch].image, constants[i], addresses), sizes));
    if (i > 0) program.steps.back().dependencies = {i - 1};
  }
  Context context(engine_from_plan(std::move(linker).finish({program}), 0));
  const Stream stream(0);
  enqueue(context, ports, stream.handle());
  stream.synchronize();
  for (size_t i = 0; i < memory.size(); ++i) {
    std::vector<std::byte> guards(2 * guard);
    ports.inputs[i].download(memory[i], guard);
    ports.inputs[i].download(std::span(guards).first(guard));
    ports.inputs[i].download(std::span(guards).last(guard), guard + memory[i].size());
    EXPECT_EQ(std::ranges::count(guards, std::byte{0xFF}), std::ssize(guards)) << "around buffer " << i;
  }
  return message_of([&] { context.check(); });
}

bool is_finite(const TensorMap& tensors) {
  return std::ranges::all_of(tensors, [](const auto& named) {
    return std::ranges::all_of(to_doubles(named.second), [](double value) { return std::isfinite(value); });
  });
}

/// With the float16 inputs as large as they can be, an output that is not finite must come with a report.
void expect_no_silent_overflow(const Attempt& attempt, const Graph& graph, const Target& target,
                               const KernelStore& kernels, const Sizes& sizes, TensorMap inputs) {
  for (auto& [name, tensor] : inputs) {
    if (tensor.dtype() != DType::kF16) return;
    Tensor large = convert(tensor, DType::kF32);
    for (float& value : large.elements<float>()) value *= 65504;
    tensor = convert(large, DType::kF16);
  }
  Memory memory = starting_memory(graph, *attempt.schedule, sizes, inputs);
  if (run_on_gpu(attempt, target, kernels, sizes, memory).find("overflowed") != std::string::npos) return;
  for (size_t i = 0; i < memory.size(); ++i) {
    const Buffer& buffer = attempt.schedule->buffers[i];
    if (buffer.space != Address::Space::kOutput || graph[graph.outputs[buffer.port].value].dtype != DType::kF16)
      continue;
    Tensor output(DType::kF16, {std::ssize(memory[i]) / 2});
    std::ranges::copy(memory[i], output.data());
    EXPECT_TRUE(is_finite({{"", output}}));
  }
}

/// With TENON_TEST_SHARE=K/N, the Kth of N shares, so that N processes can split the slow runs under a sanitizer.
std::vector<Case> own_share(std::vector<Case> cases) {
  const char* const text = std::getenv("TENON_TEST_SHARE");
  if (!text) return cases;
  size_t share = 0, shares = 0;
  char slash = 0;
  std::istringstream(text) >> share >> slash >> shares;
  if (slash != '/' || share < 1 || share > shares)
    fail(ErrorCode::kInvalidArgument, "TENON_TEST_SHARE is such as 1/16 or 16/16, not {}", quote(text));
  return every_nth(std::move(cases), shares, share - 1);
}

struct CpuRun {
  Sizes sizes;
  TensorMap inputs, outputs;
};

void expect_like_cpu(std::vector<Case> cases, const std::string& arch, KernelSet set, size_t per_case) {
  if (oldest_driver_for(find_nvrtc().version, arch) > driver().version)
    GTEST_SKIP() << "this NVRTC's code for " << arch << " needs a newer driver";
  cases = own_share(asked_of(std::move(cases)));
  const Target target = within_nvrtc(target_for(arch, set, device_info(0)), find_nvrtc().version);
  std::deque<Schedule> schedules;
  const std::vector<Attempt> attempts = attempts_at(cases, target, per_case, schedules);
  const KernelStore kernels = compile_all(attempts, target);
  std::vector<std::vector<CpuRun>> runs(cases.size());
  parallel_for(std::ssize(cases), [&](int64_t i) {
    for (const Sizes& sizes : sizes_to_try(cases[i].graph)) {
      const TensorMap inputs = inputs_for(cases[i].graph, sizes);
      runs[i].push_back({sizes, inputs, cpu::run(cases[i].graph, inputs)});
    }
  });
  for (const Attempt& attempt : attempts)
    for (const auto& [sizes, inputs, expected] : runs[attempt.case_index]) {
      SCOPED_TRACE(attempt.variants + " at " + to_string(to_shape(sizes)));
      const Graph& graph = cases[attempt.case_index].graph;
      Memory memory = starting_memory(graph, *attempt.schedule, sizes, inputs);
      try {
        EXPECT_EQ(run_on_gpu(attempt, target, kernels, sizes, memory), expected_fault(expected));
        if (is_finite(expected)) expect_no_silent_overflow(attempt, graph, target, kernels, sizes, inputs);
      } catch (const Error& error) {
        ADD_FAILURE() << error.what();
        if (error.code() == ErrorCode::kDevice) return;
      }
      expect_outputs(graph, *attempt.schedule, memory, expected);
    }
}

class CandidatesOnGpu : public ::testing::TestWithParam<DType> {};

TEST_P(CandidatesOnGpu, Best) {
  TENON_SKIP_WITHOUT_GPU();
  expect_like_cpu(product_cases(GetParam()), native_arch(device_info(0)), KernelSet::kBest,
                  GetParam() == DType::kF16 ? 8 : 3);
}

TEST_P(CandidatesOnGpu, Portable) {
  TENON_SKIP_WITHOUT_GPU();
  expect_like_cpu(product_cases(GetParam()), native_arch(device_info(0)), KernelSet::kPortable,
                  GetParam() == DType::kF16 ? 4 : 2);
}

INSTANTIATE_TEST_SUITE_P(Products, CandidatesOnGpu, ::testing::Values(DType::kF16, DType::kBF16, DType::kF32),
                         [](const auto& type) { return std::string(name_of(type.param)); });

class ScaledOnGpu : public ::testing::TestWithParam<DType> {};

TEST_P(ScaledOnGpu, EveryLoop) {
  TENON_SKIP_WITHOUT_GPU();
  expect_like_cpu(scaled_cases(GetParam()), native_arch(device_info(0)), KernelSet::kBest, 6);
  expect_like_cpu(scaled_cases(GetParam()), native_arch(device_info(0)), KernelSet::kPortable, 2);
  expect_like_cpu(scaled_cases(GetParam()), "compute_75", KernelSet::kBest, 1);
}

INSTANTIATE_TEST_SUITE_P(Products, ScaledOnGpu, ::testing::Values(DType::kI8, DType::kU8, DType::kF8E4M3),
                         [](const auto& type) { return std::string(name_of(type.param)); });

TEST(CandidatesOnAnyGpu, TwoFourProducts) {
  TENON_SKIP_WITHOUT_GPU();
  if (device_info(0).capability < 80) GTEST_SKIP() << "needs a GPU with tensor cores for 2:4";
  const Target own = within_nvrtc(target_for(native_arch(device_info(0)), KernelSet::kBest), find_nvrtc().version);
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kI8, DType::kU8, DType::kF8E4M3})
    for (const KernelSet set : {KernelSet::kBest, KernelSet::kPortable})
      if (dtype != DType::kF8E4M3 || own.has_fp8)
        expect_like_cpu(two_four_cases(dtype), native_arch(device_info(0)), set, dtype == DType::kF16 ? 9 : 3);
}

TEST(CandidatesOnAnyGpu, ExactProducts) {
  TENON_SKIP_WITHOUT_GPU();
  expect_like_cpu(product_cases(DType::kF32, Precision::kFp32), native_arch(device_info(0)), KernelSet::kBest, 4);
  expect_like_cpu(product_cases(DType::kF32), "compute_75", KernelSet::kBest, 1);
}

TEST(CandidatesOnAnyGpu, Attention) {
  TENON_SKIP_WITHOUT_GPU();
  std::vector<Case> cases = product_cases(DType::kF16);
  std::erase_if(cases, [](const Case& one) { return !one.name.starts_with("attention"); });
  expect_like_cpu(cases, native_arch(device_info(0)), KernelSet::kBest, 24);
}

TEST(CandidatesOnAnyGpu, Transformers) {
  TENON_SKIP_WITHOUT_GPU();
  const std::string arch = native_arch(device_info(0));
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32}) {
    if (dtype != DType::kF16 && device_info(0).capability < 80) break;
    expect_like_cpu(transformer_cases(dtype), arch, KernelSet::kBest, dtype == DType::kF16 ? 14 : 3);
    expect_like_cpu(transformer_cases(dtype), arch, KernelSet::kPortable, dtype == DType::kF16 ? 4 : 1);
  }
  expect_like_cpu(transformer_cases(DType::kF16), "compute_75", KernelSet::kBest, 1);
}

TEST(CandidatesOnAnyGpu, NormedProducts) {
  TENON_SKIP_WITHOUT_GPU();
  if (device_info(0).capability != 90) GTEST_SKIP() << "needs a Hopper GPU";
  expect_like_cpu(normed_cases(), "sm_90a", KernelSet::kBest, 10);
}

TEST(CandidatesOnAnyGpu, ProjectedAttention) {
  TENON_SKIP_WITHOUT_GPU();
  if (device_info(0).capability != 90) GTEST_SKIP() << "needs a Hopper GPU";
  expect_like_cpu(projected_attention_cases(), "sm_90a", KernelSet::kBest, 8);
}

TEST(CandidatesOnAnyGpu, NormedDepthwise) {
  TENON_SKIP_WITHOUT_GPU();
  expect_like_cpu(normed_depthwise_cases(), native_arch(device_info(0)), KernelSet::kBest, 8);
}

TEST(CandidatesOnAnyGpu, PooledStems) {
  TENON_SKIP_WITHOUT_GPU();
  if (device_info(0).capability >= 80)
    for (const KernelSet set : {KernelSet::kBest, KernelSet::kPortable})
      expect_like_cpu(pooled_stem_cases(), native_arch(device_info(0)), set, 4);
  expect_like_cpu(in_float16(pooled_stem_cases()), "compute_75", KernelSet::kBest, 1);
}

TEST(CandidatesOnAnyGpu, PooledPatches) {
  TENON_SKIP_WITHOUT_GPU();
  if (device_info(0).capability != 90) GTEST_SKIP() << "needs a Hopper GPU";
  expect_like_cpu(pooled_patch_cases(), "sm_90a", KernelSet::kBest, 8);
}

TEST(CandidatesOnAnyGpu, HaloChains) {
  TENON_SKIP_WITHOUT_GPU();
  const std::vector<Case> cases = halo_chain_cases();
  expect_like_cpu(device_info(0).capability >= 80 ? cases : in_float16(cases), native_arch(device_info(0)),
                  KernelSet::kBest, 4);
  expect_like_cpu(every_nth(in_float16(cases), 3, 1), "compute_75", KernelSet::kBest, 1);
}

TEST(CandidatesOnAnyGpu, ScaledHaloChains) {
  TENON_SKIP_WITHOUT_GPU();
  for (const DType dtype : {DType::kI8, DType::kU8})
    expect_like_cpu(scaled_halo_chain_cases(dtype), native_arch(device_info(0)), KernelSet::kBest, 2);
  expect_like_cpu(scaled_halo_chain_cases(DType::kU8), "compute_75", KernelSet::kBest, 1);
}

TEST(CandidatesOnAnyGpu, SeparableChains) {
  TENON_SKIP_WITHOUT_GPU();
  expect_like_cpu(separable_cases(), native_arch(device_info(0)), KernelSet::kBest, 12);
  expect_like_cpu(separable_cases(), "compute_75", KernelSet::kBest, 1);
}

TEST(CandidatesOnAnyGpu, ProductChains) {
  TENON_SKIP_WITHOUT_GPU();
  const std::vector<Case> cases = chain_cases();
  if (device_info(0).capability >= 80)
    for (const KernelSet set : {KernelSet::kBest, KernelSet::kPortable})
      expect_like_cpu(cases, native_arch(device_info(0)), set, set == KernelSet::kBest ? 4 : 2);
  expect_like_cpu(in_float16(cases), "compute_75", KernelSet::kBest, 1);
}

TEST(CandidatesOnAnyGpu, LargeProductChains) {
  TENON_SKIP_WITHOUT_GPU();
  expect_like_cpu(large_chain_cases(), native_arch(device_info(0)), KernelSet::kBest, 14);
}

TEST(CandidatesOnAnyGpu, ScaledSeparableChains) {
  TENON_SKIP_WITHOUT_GPU();
  expect_like_cpu(scaled_separable_cases(), native_arch(device_info(0)), KernelSet::kBest, 5);
  expect_like_cpu(scaled_separable_cases(), "compute_75", KernelSet::kBest, 1);
}

TEST(CandidatesOnAnyGpu, SecondOutputs) {
  TENON_SKIP_WITHOUT_GPU();
  expect_like_cpu(second_output_cases(), native_arch(device_info(0)), KernelSet::kBest, 6);
  expect_like_cpu(second_output_cases(), native_arch(device_info(0)), KernelSet::kPortable, 1);
}

TEST(CandidatesOnAnyGpu, Squeezes) {
  TENON_SKIP_WITHOUT_GPU();
  expect_like_cpu(squeeze_cases(), native_arch(device_info(0)), KernelSet::kBest, 4);
  expect_like_cpu(every_nth(squeeze_cases(), 2, 0), "compute_75", KernelSet::kBest, 1);
}

TEST(CandidatesOnAnyGpu, PoolCascades) {
  TENON_SKIP_WITHOUT_GPU();
  expect_like_cpu(cascade_cases(), native_arch(device_info(0)), KernelSet::kBest, 3);
}

TEST(CandidatesOnAnyGpu, MappedProducts) {
  TENON_SKIP_WITHOUT_GPU();
  const std::vector<Case> cases = mapped_cases();
  if (device_info(0).capability >= 80) expect_like_cpu(cases, native_arch(device_info(0)), KernelSet::kBest, 4);
  expect_like_cpu(in_float16(cases), "compute_75", KernelSet::kBest, 1);
}

TEST(CandidatesOnAnyGpu, RecurrentLayers) {
  TENON_SKIP_WITHOUT_GPU();
  const std::string arch = native_arch(device_info(0));
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32})
    expect_like_cpu(recurrent_cases(dtype), arch, KernelSet::kBest, 4);
  expect_like_cpu(recurrent_cases(DType::kF32, Precision::kFp32), arch, KernelSet::kBest, 12);
  expect_like_cpu(recurrent_cases(DType::kF16), "compute_75", KernelSet::kBest, 1);
}

TEST(CandidatesOnAnyGpu, RandomNetworks) {
  TENON_SKIP_WITHOUT_GPU();
  if (device_info(0).capability < 80) GTEST_SKIP() << "needs a GPU with tf32";
  for (const bool is_large : {false, true})
    expect_like_cpu(random_cases(20, is_large), native_arch(device_info(0)), KernelSet::kBest, 2);
}

TEST(CandidatesOnAnyGpu, ManyTilesForEachBlock) {
  TENON_SKIP_WITHOUT_GPU();
  expect_like_cpu(large_cases(), native_arch(device_info(0)), KernelSet::kBest, 32);
}

TEST(CandidatesOnAnyGpu, TuringsLoopAsPtx) {
  TENON_SKIP_WITHOUT_GPU();
  expect_like_cpu(product_cases(DType::kF16), "compute_75", KernelSet::kBest, 1);
}

TEST(CandidatesOnAnyGpu, Suppression) {
  TENON_SKIP_WITHOUT_GPU();
  expect_like_cpu(suppress_cases(), native_arch(device_info(0)), KernelSet::kBest, 3);
}

TEST(CandidatesOnAnyGpu, SparseTensors) {
  TENON_SKIP_WITHOUT_GPU();
  expect_like_cpu(neighbour_cases(), native_arch(device_info(0)), KernelSet::kBest, 16);
  expect_like_cpu(every_nth(neighbour_cases(), 3, 0), "compute_75", KernelSet::kBest, 3);
}

TEST(CandidatesOnAnyGpu, SummedSoftmaxes) {
  TENON_SKIP_WITHOUT_GPU();
  expect_like_cpu(summed_softmax_cases(), native_arch(device_info(0)), KernelSet::kBest, 1);
}

TEST(CandidatesOnAnyGpu, Runs) {
  TENON_SKIP_WITHOUT_GPU();
  expect_like_cpu(run_cases(), native_arch(device_info(0)), KernelSet::kBest, 2);
}

TEST(CandidatesOnAnyGpu, OtherPrimitives) {
  TENON_SKIP_WITHOUT_GPU();
  expect_like_cpu(other_cases(), native_arch(device_info(0)), KernelSet::kBest, 8);
}

}  // namespace
}  // namespace tenon::testing
