#include "driver/api.h"
#include "driver/device.h"
#include "driver/resources.h"
#include "support/errors.h"
#include "support/stand_in.h"

namespace tenon::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using DriverTest = StandInTest;

#ifdef _WIN32
constexpr const char* kOtherLibrary = "kernel32.dll";
#else
constexpr const char* kOtherLibrary = "libm.so.6";
#endif

void expect_no_gpu(const std::map<std::string, std::string>& variables, const std::string& cause) {
  in_new_process(variables, [&] {
    EXPECT_THAT(why_no_gpu(), HasSubstr(cause));
    EXPECT_FALSE(has_gpu());
    EXPECT_THAT(error_of(ErrorCode::kNoDevice, [] { return Stream(0); }), HasSubstr(cause));
  });
}

TEST_F(DriverTest, SaysWhyThereIsNoGpu) {
  expect_no_gpu({{"TENON_CUDA_DRIVER", "/nowhere/libcuda.so.1"}}, "no NVIDIA driver was found");
  expect_no_gpu({{"TENON_CUDA_DRIVER", kOtherLibrary}}, "has no function cuDriverGetVersion");
  expect_no_gpu({{"TENON_STAND_IN_VERSION", "11080"}}, "supports CUDA 11.8 and Tenon needs 12.0. Install driver 525");
  expect_no_gpu({{"TENON_STAND_IN_GPUS", "0"}}, "finds no GPU");
  expect_no_gpu({{"TENON_STAND_IN_GPUS", "0"}, {"CUDA_VISIBLE_DEVICES", "7"}}, "CUDA_VISIBLE_DEVICES is '7'");
  expect_no_gpu({{"TENON_STAND_IN_FAIL", "cuInit:1:803"}}, "Reboot");
  expect_no_gpu({{"TENON_STAND_IN_FAIL", "cuInit:1:34"}}, "stub");
  expect_no_gpu({{"TENON_STAND_IN_FAIL", "cuInit:1:999"}}, "did not start: CUDA error 999");
}

TEST_F(DriverTest, FindsADeviceByAnyOfItsNames) {
  in_new_process({{"TENON_STAND_IN_GPUS", "2"}}, [] {
    EXPECT_EQ(find_device("cuda"), 0);
    for (const char* name : {"cuda:1", " CUDA:1\r\n", "GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf", "GPU-A0A1",
                             "a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf", "00000000:3B:00.0", "0000:3b:00", "3b:00.0"})
      EXPECT_EQ(find_device(name), 1) << name;
    for (const char* name : {"cuda:2", "GPU-ff", "0000:01:00.0"})
      EXPECT_THAT(error_of(ErrorCode::kNoDevice, [&] { find_device(name); }),
                  HasSubstr("cuda:1 (Stand-in sm_90, GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf, 0000:3b:00.0)"));
    for (const char* name : {"", "gpu", "GPU-", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999", "1", ":", "1:2:3:4"})
      EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [&] { find_device(name); }), HasSubstr("cuda:N")) << name;
    EXPECT_THAT(error_of(ErrorCode::kInvalidArgument, [] { find_device("GPU-a0"); }), HasSubstr("matches 2 GPUs"));
  });
}

TEST_F(DriverTest, DescribesADeviceWithoutMakingAContext) {
  in_new_process({{"TENON_STAND_IN_CAPABILITY", "120"}, {"TENON_STAND_IN_VERSION", "12080"}}, [] {
    EXPECT_EQ(device_info(0).capability, 120);
    EXPECT_EQ(device_info(0).driver_version, 12080);
    EXPECT_EQ(device_info(0).shared_bytes_per_block, 99 * 1024);
    EXPECT_EQ(stand_in::control().calls["cuDevicePrimaryCtxRetain"], 0);
  });
}

TEST_F(DriverTest, BuffersCopyFillAndMove) {
  DeviceBuffer first(0, 4);
  first.fill(7);
  const std::vector<uint8_t> part = {1, 2};
  first.upload(std::as_bytes(std::span(part)), 1);
  const DeviceBuffer second = std::exchange(first, DeviceBuffer(0, 0));
  std::vector<uint8_t> all(4);
  second.download(std::as_writable_bytes(std::span(all)));
  EXPECT_THAT(all, ElementsAre(7, 1, 2, 7));
  EXPECT_EQ(first.data(), nullptr);
  error_of(ErrorCode::kInternal, [&] { second.download(std::as_writable_bytes(std::span(all)), 1); });
}

TEST_F(DriverTest, LeavesTheCallersContextCurrent) {
  auto* const callers = reinterpret_cast<CUcontext>(0x5000);
  TENON_CUDA(cuCtxPushCurrent, callers);
  DeviceBuffer(0, 16).fill(0);
  error_of(ErrorCode::kOutOfMemory, [] { return DeviceBuffer(0, size_t{1} << 50); });
  CUcontext current = nullptr;
  TENON_CUDA(cuCtxPopCurrent, &current);
  EXPECT_EQ(current, callers);
}

TEST_F(DriverTest, FailuresGiveTheCauseAndTheCure) {
  EXPECT_THAT(
      error_of(ErrorCode::kOutOfMemory, [] { return DeviceBuffer(0, 9'000'000'000, "the weights"); }),
      AllOf(HasSubstr("for the weights: it needs 9.0 GB, and cuda:0 has 8.0 GB free"), HasSubstr("nvidia-smi")));
  EXPECT_THAT(error_of(ErrorCode::kNoPlan, [] { return Module(0, Bytes::own(std::string("not code"))); }),
              HasSubstr("Build the engine again"));
  stand_in::control() = {.fail_function = "cuStreamSynchronize", .fail_countdown = 1, .fail_code = 700};
  EXPECT_THAT(error_of(ErrorCode::kDevice, [] { Stream(0).synchronize(); }),
              AllOf(HasSubstr("a kernel failed"), HasSubstr("CUDA_ERROR_ILLEGAL_ADDRESS")));
}

}  // namespace
}  // namespace tenon::testing
