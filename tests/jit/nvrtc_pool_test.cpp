#include "jit/nvrtc_pool.h"

#include <sys/wait.h>

#include <array>
#include <future>

#include "support/errors.h"

namespace tenon::testing {
namespace {

constexpr std::array<DeviceHeader, 1> kPoolHeaders = {{{"seven.cuh", "constexpr int kSeven = 7;"}}};
const std::string kStoresSeven = "#include \"seven.cuh\"\n__global__ void entry(int* x) { *x = kSeven * FACTOR; }";

/// The images, or the errors' messages.
std::vector<std::string> compile_side_by_side(NvrtcPool& pool, const std::string& source) {
  const auto compile = [&]() -> std::string {
    try {
      return pool.compile(source, kPoolHeaders, "sm_80", {"-std=c++17", "-DFACTOR=3"}).image;
    } catch (const Error& error) {
      return error.what();
    }
  };
  std::array<std::future<std::string>, 4> futures;
  for (std::future<std::string>& future : futures) future = std::async(std::launch::async, compile);
  return {futures[0].get(), futures[1].get(), futures[2].get(), futures[3].get()};
}

std::string image_made_here() {
  return Nvrtc(find_nvrtc()).compile(kStoresSeven, kPoolHeaders, "sm_80", {"-std=c++17", "-DFACTOR=3"}).image;
}

TEST(NvrtcPool, WorkersGiveWhatThisProcessGivesAndEndWithThePool) {
  {
    NvrtcPool pool(find_nvrtc());
    for (int round = 0; round < 20 && pool.compiled_by_workers() == 0; ++round)
      EXPECT_THAT(compile_side_by_side(pool, kStoresSeven), ::testing::Each(image_made_here()));
    EXPECT_GT(pool.compiled_by_workers(), 0);
    EXPECT_THAT(compile_side_by_side(pool, "int x = nonsense;"), ::testing::Each(HasSubstr("nonsense")));
  }
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
}

TEST(NvrtcPool, AWorkerThatCannotStartOrDiesChangesNothing) {
  const std::string_view program = nvrtc_worker_program();
  for (const std::string_view broken : {std::string_view("no program"), program.substr(0, program.size() / 2)}) {
    NvrtcPool pool(find_nvrtc(), broken);
    EXPECT_THAT(compile_side_by_side(pool, kStoresSeven), ::testing::Each(image_made_here()));
    EXPECT_EQ(pool.compiled_by_workers(), 0);
  }
}

}  // namespace
}  // namespace tenon::testing
