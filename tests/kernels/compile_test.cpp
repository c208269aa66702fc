// The candidates that the tuner may pick, compiled to machine code.
#include <gtest/gtest.h>

#include "kernels/candidate_attempts.h"
#include "kernels/random/networks.h"
#include "kernels/sketch.h"
#include "kernels/task/families.h"

namespace tenon::testing {
namespace {

void expect_compiles(std::vector<Case> cases, const Target& target, size_t per_case) {
  cases = asked_of(std::move(cases));
  std::deque<Schedule> schedules;
  const std::vector<Attempt> attempts = attempts_at(cases, target, per_case, schedules);
  const KernelStore kernels = compile_all(attempts, target);
  for (const Attempt& attempt : attempts)
    for (const Launch& launch : attempt.launches) {
      EXPECT_EQ(kernels[launch].spill_bytes, 0) << attempt.variants;
      EXPECT_LE(launch.step.shared_bytes, target.shared_bytes) << attempt.variants;
    }
}

TEST(CandidatesCompile, ForHopper) {
  const Target target = target_for("sm_90a", KernelSet::kBest);
  expect_compiles(product_cases(DType::kF16), target, 3);
  expect_compiles(every_nth(product_cases(DType::kF32), 3, 0), target, 1);
  expect_compiles(every_nth(product_cases(DType::kBF16), 3, 2), target, 1);
  expect_compiles(every_nth(other_cases(), 3, 2), target, 2);
}

TEST(CandidatesCompile, EveryTileOfHoppersLoop) {
  Cases cases;
  cases.add("a width that every tile is offered for", DType::kF16,
            [](Sketch& s) { s.out(s.matmul(s.in({40000, 64}), s.weights({64, 720}))); });
  const Target target = target_for("sm_90a", KernelSet::kBest);
  const Schedule schedule = make_schedule(cases.take()[0].graph, target);
  std::vector<Attempt> attempts;
  for (const Candidate& candidate : candidates_for(schedule.groups[0], target))
    if (!candidate.variant.ends_with("staged"))
      attempts.push_back({0, &schedule, {candidate.generate()}, candidate.variant});
  const KernelStore kernels = compile_all(attempts, target);
  for (const Attempt& attempt : attempts) EXPECT_EQ(kernels[attempt.launches[0]].spill_bytes, 0) << attempt.variants;
}

TEST(CandidatesCompile, ProjectedAttention) {
  expect_compiles(projected_attention_cases(), target_for("sm_90a", KernelSet::kBest), 2);
}

TEST(CandidatesCompile, PooledConvolutions) {
  for (const char* arch : {"sm_90a", "sm_86"})
    expect_compiles(pooled_stem_cases(), target_for(arch, KernelSet::kBest), 2);
  expect_compiles(in_float16(pooled_stem_cases()), target_for("sm_75", KernelSet::kBest), 1);
  expect_compiles(pooled_patch_cases(), target_for("sm_90a", KernelSet::kBest), 2);
}

TEST(CandidatesCompile, NormedDepthwise) {
  expect_compiles(normed_depthwise_cases(), target_for("sm_86", KernelSet::kBest), 6);
}

TEST(CandidatesCompile, HaloChains) {
  expect_compiles(every_nth(halo_chain_cases(), 2, 0), target_for("sm_90a", KernelSet::kBest), 1);
  expect_compiles(every_nth(halo_chain_cases(), 4, 1), target_for("sm_86", KernelSet::kBest), 1);
  expect_compiles(every_nth(in_float16(halo_chain_cases()), 4, 3), target_for("sm_75", KernelSet::kBest), 1);
  expect_compiles(scaled_halo_chain_cases(DType::kU8), target_for("sm_120", KernelSet::kBest), 1);
}

TEST(CandidatesCompile, SeparableChains) {
  size_t turn = 0;
  for (const char* arch : {"sm_75", "sm_86", "sm_90a"})
    expect_compiles(every_nth(separable_cases(), 2, turn++ % 2), target_for(arch, KernelSet::kBest), 1);
}

TEST(CandidatesCompile, ProductChains) {
  expect_compiles(chain_cases(), target_for("sm_90a", KernelSet::kBest), 2);
  expect_compiles(large_chain_cases(), target_for("sm_90a", KernelSet::kBest), 2);
  expect_compiles(every_nth(chain_cases(), 5, 0), target_for("sm_75", KernelSet::kBest), 1);
  expect_compiles(every_nth(chain_cases(), 3, 1), target_for("sm_86", KernelSet::kBest), 1);
}

TEST(CandidatesCompile, ScaledSeparableChains) {
  size_t turn = 0;
  for (const char* arch : {"sm_75", "sm_86", "sm_90a"})
    expect_compiles(every_nth(scaled_separable_cases(), 3, turn++), target_for(arch, KernelSet::kBest), 1);
}

TEST(CandidatesCompile, SecondOutputs) {
  expect_compiles(second_output_cases(), target_for("sm_90a", KernelSet::kBest), 1);
  expect_compiles(every_nth(second_output_cases(), 4, 0), target_for("sm_75", KernelSet::kBest), 1);
}

TEST(CandidatesCompile, Squeezes) {
  expect_compiles(squeeze_cases(), target_for("sm_90a", KernelSet::kBest), 1);
  expect_compiles(every_nth(squeeze_cases(), 2, 0), target_for("sm_75", KernelSet::kBest), 1);
  expect_compiles(every_nth(squeeze_cases(), 2, 1), target_for("sm_120", KernelSet::kBest), 1);
}

TEST(CandidatesCompile, PoolCascades) {
  size_t turn = 0;
  for (const char* arch : {"sm_75", "sm_90a", "sm_120"})
    expect_compiles(every_nth(cascade_cases(), 3, turn++), target_for(arch, KernelSet::kBest), 1);
}

TEST(CandidatesCompile, MappedProducts) {
  expect_compiles(mapped_cases(), target_for("sm_90a", KernelSet::kBest), 1);
  expect_compiles(every_nth(mapped_cases(), 4, 0), target_for("sm_75", KernelSet::kBest), 1);
  expect_compiles(every_nth(mapped_cases(), 2, 1), target_for("sm_120", KernelSet::kBest), 1);
}

TEST(CandidatesCompile, Transformers) {
  expect_compiles(transformer_cases(DType::kF16), target_for("sm_90a", KernelSet::kBest), 3);
  expect_compiles(normed_cases(), target_for("sm_90a", KernelSet::kBest), 2);
  expect_compiles(every_nth(transformer_cases(DType::kF16), 2, 0), target_for("sm_75", KernelSet::kBest), 1);
  expect_compiles(every_nth(transformer_cases(DType::kF32), 2, 1), target_for("sm_86", KernelSet::kBest), 1);
}

// At some odd sizes a candidate spills, which only costs it time.
TEST(CandidatesCompile, RandomNetworks) {
  const Target target = target_for("sm_90a", KernelSet::kBest);
  std::deque<Schedule> schedules;
  EXPECT_NO_THROW(compile_all(attempts_at(random_cases(6, true), target, 1, schedules), target));
}

TEST(CandidatesCompile, RecurrentLayers) {
  int turn = 0;
  for (const char* arch : {"sm_75", "sm_86", "sm_90a"})
    for (const DType dtype : {DType::kF16, DType::kF32})
      expect_compiles(every_nth(recurrent_cases(dtype), 3, turn++ % 3), target_for(arch, KernelSet::kBest), 2);
}

TEST(CandidatesCompile, ScaledProducts) {
  size_t turn = 0;
  for (const DType dtype : {DType::kI8, DType::kU8, DType::kF8E4M3}) {
    expect_compiles(every_nth(scaled_cases(dtype), 2, turn % 2), target_for("sm_90a", KernelSet::kBest), 2);
    for (const char* arch : {"sm_75", "sm_89"})
      expect_compiles(every_nth(scaled_cases(dtype), 5, turn++ % 5), target_for(arch, KernelSet::kBest), 2);
    ++turn;
  }
}

TEST(CandidatesCompile, TwoFourProducts) {
  size_t turn = 0;
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kI8, DType::kU8, DType::kF8E4M3})
    for (const char* arch : {"sm_90a", "sm_89"})
      expect_compiles(every_nth(two_four_cases(dtype), 3, turn++ % 3), target_for(arch, KernelSet::kBest), 2);
}

TEST(CandidatesCompile, ForOtherArchitectures) {
  size_t turn = 0;
  for (const char* arch : {"sm_75", "sm_80", "sm_86", "sm_89", "sm_100", "sm_120"}) {
    const Target target = target_for(arch, KernelSet::kBest);
    expect_compiles(every_nth(product_cases(DType::kF16), 6, turn), target, 3);
    expect_compiles(every_nth(product_cases(turn % 2 == 0 ? DType::kF32 : DType::kBF16), 12, turn), target, 1);
    ++turn;
  }
}

TEST(CandidatesCompile, ForJetsonSparkAndFamilies) {
  size_t turn = 0;
  for (const char* arch : {"sm_87", "sm_110", "sm_121", "sm_100f", "sm_120f"})
    expect_compiles(every_nth(product_cases(DType::kF16), 12, turn++), target_for(arch, KernelSet::kBest), 1);
}

TEST(CandidatesCompile, ExactProducts) {
  size_t turn = 0;
  for (const char* arch : {"sm_75", "sm_86", "sm_90a"})
    expect_compiles(every_nth(product_cases(DType::kF32, Precision::kFp32), 6, turn++),
                    target_for(arch, KernelSet::kBest), 2);
}

TEST(CandidatesCompile, Suppression) {
  expect_compiles(suppress_cases(), target_for("sm_90a", KernelSet::kBest), 3);
  size_t turn = 0;
  for (const char* arch : {"sm_75", "sm_80", "sm_86", "sm_89", "sm_100", "sm_120"})
    expect_compiles(every_nth(suppress_cases(), 6, turn++), target_for(arch, KernelSet::kBest), 1);
}

TEST(CandidatesCompile, SparseTensors) {
  expect_compiles(every_nth(neighbour_cases(), 3, 2), target_for("sm_90a", KernelSet::kBest), 3);
  expect_compiles(every_nth(neighbour_cases(), 7, 6), target_for("sm_75", KernelSet::kBest), 3);
}

TEST(CandidatesCompile, SummedSoftmaxes) {
  expect_compiles(summed_softmax_cases(), target_for("sm_75", KernelSet::kBest), 1);
}

TEST(CandidatesCompile, Runs) {
  for (const char* arch : {"sm_75", "sm_90a"}) expect_compiles(run_cases(), target_for(arch, KernelSet::kBest), 2);
}

}  // namespace
}  // namespace tenon::testing
