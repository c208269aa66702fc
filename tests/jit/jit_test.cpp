#include "jit/jit.h"

#include <array>
#include <fstream>

#include "base/file.h"
#include "base/format.h"
#include "base/parallel.h"
#include "jit/nvrtc.h"
#include "support/errors.h"
#include "support/scoped_variable.h"
#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

using ::testing::AllOf;
using ::testing::StartsWith;

constexpr std::array<DeviceHeader, 1> kHeaders = {{{"kernels/twice.cuh", "float twice(float x) { return 2 * x; }"}}};
constexpr const char* kSource = R"(#include "kernels/twice.cuh"
extern "C" __global__ void entry(float* x) { *x = twice(*x); })";

TEST(Jit, MakesCubinsAndPtxOnManyThreads) {
  const Jit jit(kHeaders, Cache(""));
  const std::array<std::string, 3> architectures = {"sm_75", "sm_90a", "compute_75"};
  std::array<CompiledKernel, 3> kernels;
  parallel_for(3, [&](int64_t i) { kernels[i] = jit.compile(kSource, architectures[i]); });
  EXPECT_THAT(kernels[1].image, StartsWith("\177ELF"));
  EXPECT_NE(kernels[0].image, kernels[1].image);
  EXPECT_GT(kernels[1].registers, 0);
  EXPECT_EQ(kernels[1].spill_bytes, 0);
  EXPECT_THAT(kernels[2].image, HasSubstr(".target sm_75"));
  EXPECT_EQ(kernels[2].image.back(), '\0');
  EXPECT_EQ(jit.compile(kSource, "sm_90a").image, kernels[1].image);
  EXPECT_EQ(jit.driver_version_needed("compute_75"), jit.version());
  EXPECT_EQ(jit.driver_version_needed("sm_75") % 1000, 0);
}

TEST(Jit, ReportsSpillsFromTheCacheToo) {
  const TemporaryFolder folder;
  const Jit jit({}, Cache(folder.path()));
  const std::string source = R"(extern "C" __global__ __launch_bounds__(1024, 2) void entry(volatile float* x) {
    float kept[64];
    _Pragma("unroll") for (int i = 0; i < 64; ++i) kept[i] = x[i];
    _Pragma("unroll") for (int i = 0; i < 64; ++i) x[i] = kept[63 - i];
  })";
  const CompiledKernel compiled = jit.compile(source, "sm_80");
  const CompiledKernel cached = jit.compile(source, "sm_80");
  EXPECT_EQ(compiled.registers, 32);
  EXPECT_GT(compiled.spill_bytes, 0);
  EXPECT_EQ(std::tie(cached.image, cached.registers, cached.spill_bytes),
            std::tie(compiled.image, compiled.registers, compiled.spill_bytes));
}

TEST(Jit, AChangedHeaderMissesTheCache) {
  const TemporaryFolder folder;
  const std::array<DeviceHeader, 1> changed = {{{kHeaders[0].name, "float twice(float x) { return 3 * x; }"}}};
  EXPECT_NE(Jit(kHeaders, Cache(folder.path())).compile(kSource, "sm_80").image,
            Jit(changed, Cache(folder.path())).compile(kSource, "sm_80").image);
}

TEST(Jit, OnlyTheHeadersThatAKernelIncludesAreInItsKey) {
  const TemporaryFolder folder;
  const auto was_cached = [&](std::string_view inner, std::string_view other) {
    const std::array<DeviceHeader, 3> headers = {
        {{"other.cuh", other},
         {"kernels/twice.cuh", "#pragma once\n#define INNER <inner.cuh>\n#include INNER\n"},
         {"inner.cuh", inner}}};
    return Jit(headers, Cache(folder.path())).compile(kSource, "compute_80").was_cached;
  };
  EXPECT_FALSE(was_cached(kHeaders[0].text, "int one;"));
  EXPECT_TRUE(was_cached(kHeaders[0].text, "int two;"));
  EXPECT_FALSE(was_cached("#include \"kernels/twice.cuh\"\nfloat twice(float x) { return x + x; }", "int two;"));
}

TEST(Jit, ACachedKernelNeverOpensNvrtc) {
  const TemporaryFolder folder;
  const Cache cache(folder / "cache");
  const std::string image = Jit(kHeaders, cache).compile(kSource, "sm_80").image;
  // A library of the same name and size that cannot be opened.
  const NvrtcInstall real = find_nvrtc();
  const int major = real.version / 1000;
  const std::string hollow = folder / ("libnvrtc.so." + std::to_string(major));
  AtomicFile(hollow).commit(false);
  std::filesystem::resize_file(hollow, std::filesystem::file_size(real.library));
  AtomicFile(folder / format("libnvrtc-builtins.so.{}.{}", major, real.version % 1000 / 10)).commit(false);
  const ScopedVariable choice("TENON_NVRTC", folder.path());
  const Jit jit(kHeaders, cache);
  EXPECT_EQ(jit.compile(kSource, "sm_80").image, image);
  EXPECT_THAT(error_of(ErrorCode::kNoCompiler, [&] { jit.compile(kSource, "sm_86"); }), HasSubstr("cannot open NVRTC"));
}

TEST(Jit, ErrorsGiveTheCause) {
  const Jit jit({}, Cache(""));
  EXPECT_THAT(error_of(ErrorCode::kInternal, [&] { jit.compile("int x = nonsense;", "sm_80"); }),
              HasSubstr("nonsense"));
  for (const char* arch : {"sm_12", "sm_80 -G", ""})
    EXPECT_THAT(error_of(ErrorCode::kUnsupported, [&] { jit.compile("", arch); }), HasSubstr("cannot compile for"));
  const auto refusal = [](const char* library) {
    const ScopedVariable choice("TENON_NVRTC", library);
    return error_of(ErrorCode::kNoCompiler, [] { return Jit({}, Cache("")); });
  };
  EXPECT_THAT(refusal("/nowhere/libnvrtc.so"), AllOf(HasSubstr("/nowhere/libnvrtc.so"), HasSubstr("pip install")));
  EXPECT_THAT(refusal("libm.so.6"), HasSubstr("is not NVRTC"));
}

TEST(FindNvrtc, TakesTheNewestWhoseCodeTheDriverLoadsAndThatKnowsTheGpu) {
  const std::vector<NvrtcInstall> installs = {
      {.version = 13010}, {.version = 12010}, {.version = 12080}, {.version = 13020}};
  const std::vector<std::pair<KernelConsumer, int>> cases = {
      {{0, "sm_80"}, 13020},           {{13000, "sm_120"}, 13020},     {{13000, "sm_86"}, 13020},
      {{12040, "sm_86"}, 12080},       {{12090, "sm_121"}, 13010},     {{0, "sm_101"}, 12080},
      {{13010, "compute_75"}, 13010},  {{12040, "compute_75"}, 12010}, {{12000, "compute_75"}, 12010},
      {{12040, "compute_120"}, 12080}, {{0, "sm_87"}, 12080},          {{13020, "sm_87"}, 13020},
      {{12090, "sm_110"}, 13010}};
  for (const auto& [consumer, version] : cases)
    EXPECT_EQ(best_nvrtc(installs, consumer).version, version) << consumer.driver_version << " " << consumer.arch;
}

/// Versions are read from the files' names, so these need no content.
std::string made_up_nvrtc(const std::string& folder, int major, int minor) {
  std::filesystem::create_directories(folder);
  std::ofstream(format("{}/libnvrtc.so.{}", folder, major)) << "";
  std::ofstream(format("{}/libnvrtc-builtins.so.{}.{}", folder, major, minor)) << "";
  return folder;
}

TEST(FindNvrtc, NamesThePackageThatCuresAnOldOne) {
  const TemporaryFolder folder;
  const auto refusal = [&](int minor, const char* arch, ErrorCode code) {
    const ScopedVariable choice("TENON_NVRTC", made_up_nvrtc(folder / std::to_string(minor), 12, minor));
    return error_of(code, [&] { return find_nvrtc({0, arch}); });
  };
  EXPECT_THAT(refusal(0, "sm_80", ErrorCode::kNoCompiler),
              AllOf(HasSubstr("needs 12.1"), HasSubstr("--upgrade nvidia-cuda-nvrtc-cu12`"), HasSubstr("unset")));
  EXPECT_THAT(refusal(4, "sm_120", ErrorCode::kUnsupported),
              AllOf(HasSubstr("12.4 cannot compile for 'sm_120'"), HasSubstr("--upgrade nvidia-cuda-nvrtc-cu12`")));
  EXPECT_THAT(refusal(9, "sm_110", ErrorCode::kUnsupported), HasSubstr("--upgrade nvidia-cuda-nvrtc`"));
}

TEST(FindNvrtc, AJetsonTakesJetPacksOwn) {
  const TemporaryFolder root;
  const ScopedVariable system("TENON_DOCTOR_ROOT", root.path()), environment("VIRTUAL_ENV", root / "env"),
      choice("TENON_NVRTC", "");
  made_up_nvrtc(root / "usr/local/cuda-12.6/lib64", 12, 6);
  made_up_nvrtc(root / "env/lib/python3.10/site-packages/nvidia/cuda_nvrtc/lib", 12, 9);
  EXPECT_EQ(find_nvrtc({12060, "sm_87"}).version, 12090);
  std::filesystem::create_directory(root / "etc");
  std::ofstream(root / "etc/nv_tegra_release") << "# R36 (release)";
  EXPECT_EQ(find_nvrtc({12060, "sm_87"}).version, 12060);
  EXPECT_EQ(find_nvrtc({12060, "sm_120"}).version, 12090);
}

}  // namespace
}  // namespace tenon::testing
