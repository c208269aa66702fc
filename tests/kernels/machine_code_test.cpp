#include "kernels/machine_code.h"

#include <gmock/gmock.h>

#include <atomic>
#include <map>
#include <regex>

#include "base/parallel.h"
#include "jit/nvrtc.h"
#include "kernels/candidate_attempts.h"
#include "kernels/random/networks.h"
#include "platform/files.h"
#include "support/scoped_variable.h"

namespace tenon::testing {
namespace {

using ::testing::IsEmpty;

/// A loop whose wgmma reads R8 to R11, with one more instruction on either side of that.
std::vector<std::string> carried_with(std::string_view before, std::string_view after) {
  constexpr std::string_view kListing = R"(
        /*0000*/     LDS.128 R8, [R0] ;
.L_x_0:
        /*0010*/     {} ;
        /*0020*/     HGMMA.64x8x16.F32 R4, R8, gdesc[UR4], R4 ;
        /*0030*/     {} ;
        /*0040*/ @P0 BRA `(.L_x_0) ;
        /*0050*/     MOV R8, RZ ;
        /*0060*/     EXIT ;
)";
  return held_operands_of(format(kListing, before, after)).carried;
}

TEST(MachineCode, AnOperandIsCarriedIfItsLoopWritesItOnlyAfterItsUse) {
  for (const char* writes : {"MOV R11, R0", "@!P1 LDG.E.64 R7, desc[UR8][R2.64]", "SHFL.BFLY PT, R9, R0, 0x1, 0x1f"}) {
    EXPECT_THAT(carried_with("NOP", writes), ::testing::ElementsAre("HGMMA.64x8x16.F32 R4, R8, gdesc[UR4], R4 ;"));
    EXPECT_THAT(carried_with(writes, writes), IsEmpty());
  }
  for (const char* spares : {"MOV R12, R8", "LDS.128 R4, [R8]", "STS.128 [R0], R8"})
    EXPECT_THAT(carried_with("NOP", spares), IsEmpty());
}

/// Gives how many instructions it checked.
int expect_no_carried_operands(const std::vector<Case>& cases, size_t per_case) {
  static const std::regex kHolds("chain_wgmma|chain_patches|pooled_stem_wgmma|projected_attention");
  const Target target = within_nvrtc(target_for("sm_90a", KernelSet::kBest), find_nvrtc().version);
  std::deque<Schedule> schedules;
  std::map<std::string, Attempt> by_source;
  for (const Attempt& attempt : attempts_at(cases, target, per_case, schedules))
    for (const Launch& launch : attempt.launches)
      if (std::regex_search(launch.source.substr(0, launch.source.find(".cuh")), kHolds))
        by_source.try_emplace(launch.source, Attempt{.launches = {launch}, .variants = attempt.variants});
  std::vector<Attempt> attempts;
  attempts.reserve(by_source.size());
  for (const auto& [source, attempt] : by_source) attempts.push_back(attempt);
  const KernelStore kernels = compile_all(attempts, target);
  std::atomic<int> count = 0;
  parallel_for(std::ssize(attempts), [&](int64_t i) {
    const HeldOperands held = held_operands_of(disassemble(kernels[attempts[i].launches[0]].image.span()));
    EXPECT_THAT(held.carried, IsEmpty()) << attempts[i].variants;
    count += held.count;
  });
  return count;
}

// NVRTC 13.2 does not make the mistake. The release for CUDA 12, which the Python package brings, does.
TEST(MachineCode, NoKernelOverwritesAnOperandThatItsLoopHolds) {
  if (!platform::exists(TENON_NVIDIA_WHEELS "/cu13/bin/nvdisasm"))
    GTEST_SKIP() << "needs nvdisasm: run tools/setup.sh test";
  const char* const asked = std::getenv("TENON_NVRTC");
  const ScopedVariable choice("TENON_NVRTC", asked ? asked : TENON_NVIDIA_WHEELS "/cuda_nvrtc/lib");
  // Those whose loop stores a second output are where it was seen.
  std::vector<Case> cases = second_output_cases();
  std::erase_if(cases, [](const Case& one) { return one.name.find("bottleneck") == std::string::npos; });
  EXPECT_GT(expect_no_carried_operands(cases, 8), 0);
  for (const auto others : {chain_cases, large_chain_cases, pooled_stem_cases, projected_attention_cases})
    EXPECT_GT(expect_no_carried_operands(every_nth(others(), 2, 0), 1), 0);
  expect_no_carried_operands(random_cases(10, true), 1);
}

}  // namespace
}  // namespace tenon::testing
