// What can be asked of many random networks, because it compiles no kernel.
#include "kernels/random/networks.h"

#include <gtest/gtest.h>

#include "compiler/grouping.h"
#include "cpu/cpu.h"
#include "kernels/rig.h"
#include "support/races.h"

namespace tenon::testing {
namespace {

void expect_same_results(int seed, bool is_large) {
  const RandomNetwork network = random_network(seed, is_large);
  SCOPED_TRACE(network.prepared.name);
  verify(network.prepared.graph);
  for (const Sizes& sizes : sizes_to_try(network.drawn)) {
    const TensorMap inputs = inputs_for(network.drawn, sizes), actual = cpu::run(network.prepared.graph, inputs);
    for (const auto& [name, wanted] : cpu::run(network.drawn, inputs))
      expect_output(network.prepared.graph, name, actual.at(name), wanted);
  }
}

TEST(RandomNetworks, KeepTheirResultsThroughThePasses) {
  for (const int seed : test_seeds(100)) EXPECT_NO_THROW(expect_same_results(seed, false)) << seed;
  for (const int seed : test_seeds(20)) EXPECT_NO_THROW(expect_same_results(seed, true)) << seed;
}

void expect_launches_fit(const Group& group, const Target& target) {
  for (const Candidate& candidate : candidates_for(group, target)) {
    const Step step = candidate.generate().step;
    EXPECT_LE(step.shared_bytes, target.shared_bytes) << candidate.variant;
    EXPECT_LE(step.threads, 1024) << candidate.variant;
    EXPECT_LE(std::max(step.grid[1].max(), step.grid[2].max()), 65535) << candidate.variant;
  }
}

void expect_sound_schedule(int seed) {
  Dice dice(~seed);
  const Case one = random_network(seed, dice.one_in(2)).prepared;
  const Target target = target_for(dice.pick({"sm_90a", "sm_90a", "sm_86", "sm_120"}), KernelSet::kBest);
  SCOPED_TRACE(one.name + " on " + target.arch);
  Schedule schedule = make_schedule(one.graph, target);
  for (const Group& group : schedule.groups) expect_launches_fit(group, target);
  for (const Chain& chain : possible_chains(schedule, target)) expect_launches_fit(chain.group, target);
  join_at_random(schedule, target, dice);
  expect_no_races(schedule);
}

TEST(RandomNetworks, GetLaunchesThatFitAndPlansWithoutRaces) {
  for (const int seed : test_seeds(60)) EXPECT_NO_THROW(expect_sound_schedule(seed)) << seed;
}

}  // namespace
}  // namespace tenon::testing
