#include "doctor/self_test.h"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "cpu/cpu.h"
#include "jit/nvrtc.h"
#include "kernels/task/families.h"
#include "platform/files.h"
#include "support/gpu.h"
#include "support/scoped_variable.h"
#include "support/stand_in.h"
#include "tune/kernel_store.h"

namespace tenon::doctor {
namespace {

const std::vector<KernelSample>& all_samples() {
  static std::array<std::byte, kSamplePictureBytes> picture;
  static const std::vector<KernelSample> kSamples = kernel_samples(picture);
  return kSamples;
}

std::set<std::string> families_that_pass(const std::vector<KernelCheck>& checks) {
  std::set<std::string> names;
  for (const KernelCheck& check : checks) {
    EXPECT_EQ(check.failure, "") << check.family << " " << check.variant << " on " << check.sample;
    if (check.failure.empty()) names.insert(check.family);
  }
  return names;
}

/// `folder` is where that release's wheel has its libraries.
void expect_every_family_compiles(const std::string& folder, int least_version, int most_version,
                                  std::initializer_list<const char*> architectures) {
  const std::string path = TENON_NVRTC_RELEASES "/" + folder;
  if (!platform::exists(path)) GTEST_SKIP() << "needs NVRTC's other releases: run tools/setup.sh nvrtc";
  const testing::ScopedVariable choice("TENON_NVRTC", path);
  const Jit jit(device_headers(), Cache(variable("TENON_CACHE_DIR")));
  ASSERT_THAT(jit.version(), ::testing::AllOf(::testing::Ge(least_version), ::testing::Le(most_version)));
  std::set<std::string> reached;
  for (const char* arch : architectures) {
    SCOPED_TRACE(arch);
    reached.merge(families_that_pass(check_kernels(all_samples(), arch, jit, std::nullopt)));
  }
  for (const Family& family : families())
    EXPECT_TRUE(reached.contains(std::string(family.name)))
        << "src/doctor/samples.cpp has no sample for " << family.name;
}

TEST(EveryFamily, CompilesWithTheOldestNvrtc) {
  expect_every_family_compiles("oldest/nvidia/cuda_nvrtc/lib", kOldestNvrtc, kOldestNvrtc,
                               {"sm_90a", "sm_89", "sm_75"});
}

TEST(EveryFamily, CompilesWithTheNewestNvrtc) {
  expect_every_family_compiles("newest/nvidia/cu13/lib", 13000, 13999, {"sm_90a"});
}

TEST(SelfTest, NoSampleHasAResultThatSaysNothing) {
  for (const KernelSample& sample : all_samples())
    for (const auto& [name, tensor] : cpu::run(sample.graph, sample.inputs)) {
      if (name == "sparse_status") continue;
      const std::vector<double> values = to_doubles(tensor);
      EXPECT_TRUE(std::ranges::all_of(values, [](double value) { return std::isfinite(value); })) << sample.name;
      EXPECT_NE(std::ranges::count(values, values.front()), std::ssize(values)) << sample.name;
    }
}

TEST(SelfTest, FailsWhereKernelsComputeNothing) {
  testing::in_new_process({{"TENON_CUDA_DRIVER", TENON_STAND_IN_PATH}}, [] {
    const std::vector<KernelCheck> checks =
        check_kernels(std::span(all_samples()).last(1), "sm_90a", Jit(device_headers(), Cache("")), 0);
    ASSERT_EQ(checks.size(), 1U);
    EXPECT_THAT(checks[0].failure, ::testing::HasSubstr("element 0 of int32[4] is -1, not 7"));
  });
}

TEST(SelfTest, PassesOnAGpu) {
  TENON_SKIP_WITHOUT_GPU();
  const SelfTest result = self_test(0);
  EXPECT_GE(families_that_pass(result.checks).size(), 20U);
  EXPECT_GT(result.network_ms.value_or(0), 0);
}

}  // namespace
}  // namespace tenon::doctor
