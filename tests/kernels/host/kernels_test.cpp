// Every kernel that a GPU other than Hopper can get, run in the emulator and compared with the CPU backend.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <map>

#include "base/step_fault.h"
#include "compiler/grouping.h"
#include "cpu/cpu.h"
#include "kernels/host/attempts.h"
#include "kernels/host/host_kernels.h"
#include "kernels/random/networks.h"
#include "passes/passes.h"
#include "support/mutator.h"
#include "support/random_graph.h"

namespace tenon::testing {
namespace {

using emulator::Region;

/// So few that each block of a kernel that strides over its work goes round several times.
constexpr int64_t kResidentBlocks = 2;

emulator::KernelSource source_of(const Launch& launch, const Lowered& lowered) {
  return {lowered.target.capability, launch.source, launch.entry};
}

void run_on_host(const Launch& launch, const Lowered& lowered, const Sizes& sizes, Memory& memory) {
  const Step step = at_sizes(launch.step, sizes);
  if (step.work == Dim(0)) return;
  const auto blocks = [&](int axis, int64_t most = INT32_MAX) {
    return static_cast<unsigned>(std::min(step.grid[axis].constant(), most));
  };
  emulator::Grid grid = {.kernel = emulator::host_kernel(source_of(launch, lowered)),
                         .blocks = {step.persistent ? blocks(0, kResidentBlocks) : blocks(0), blocks(1), blocks(2)},
                         .threads = step.threads,
                         .shared_bytes = step.shared_bytes,
                         .starts_early = lowered.target.has_dependent_launch};
  Memory constants;
  for (const PackedConstant& constant : launch.constants) {
    const Tensor packed = constant.pack();
    constants.emplace_back(packed.data(), packed.data() + packed.size_bytes());
  }
  StepFault fault = {};
  for (const Argument& argument : step.arguments) {
    const auto* address = std::get_if<Address>(&argument);
    if (!address) {
      grid.arguments.push_back(std::get<Scalar>(argument).value.constant());
      continue;
    }
    if (address->space == Address::Space::kFaults) {
      grid.regions.push_back({std::as_bytes(std::span(&fault, 1))});
    } else if (address->space == Address::Space::kConstants) {
      grid.regions.push_back({constants.at(address->port), Region::Use::kConstant});
    } else {
      const bool is_input = lowered.schedule.buffers[address->port].space == Address::Space::kInput;
      grid.regions.push_back({memory[address->port], is_input ? Region::Use::kRead : Region::Use::kReadAndWrite});
    }
    grid.arguments.push_back(reinterpret_cast<uintptr_t>(grid.regions.back().bytes.data()) +
                             address->offset_bytes.constant());
  }
  grid.regions.push_back({host_picture(), Region::Use::kRead});
  emulator::run_grid(grid);
  // A sparse network's status is also an output, and is compared as such.
  EXPECT_TRUE(fault.kind == 0 || fault.kind < StepFault::kOverflow) << launch.entry << " reports " << fault.kind;
}

std::string name_of(const HostAttempt& attempt) {
  return format("{} on {}: {}", attempt.lowered->source->name, attempt.lowered->target.arch,
                join(attempt.candidates, "; ", [](const Candidate& one) { return one.variant; }));
}

void expect_like_cpu_at(const Sizes& sizes, const Lowered& lowered, std::span<const Launch> launches) {
  SCOPED_TRACE("at " + to_string(to_shape(sizes)));
  const Graph& graph = lowered.source->graph;
  const TensorMap inputs = inputs_for(graph, sizes);
  Memory memory = starting_memory(graph, lowered.schedule, sizes, inputs);
  for (const Launch& launch : launches) ASSERT_NO_THROW(run_on_host(launch, lowered, sizes, memory)) << launch.entry;
  expect_outputs(graph, lowered.schedule, memory, cpu::run(graph, inputs));
}

/// With TENON_TEST_CASE, only those whose names have that text. Stops at the first that fails.
void expect_like_cpu(std::vector<HostAttempt> attempts) {
  const char* const asked = std::getenv("TENON_TEST_CASE");
  if (asked)
    std::erase_if(attempts, [&](const HostAttempt& one) { return name_of(one).find(asked) == std::string::npos; });
  std::vector<std::vector<Launch>> launches;
  for (const HostAttempt& attempt : attempts) {
    launches.emplace_back();
    for (const Candidate& candidate : attempt.candidates) {
      Launch& launch = launches.back().emplace_back(candidate.generate());
      if (launch.hints.backwards) launch.step.arguments[*launch.hints.backwards] = Scalar{std::ssize(launches) % 2};
    }
  }
  for (size_t i = 0; i < attempts.size() && !::testing::Test::HasFailure(); ++i) {
    // Most faults show at once, so the first attempt does not wait for the others to compile.
    if (i < 2) {
      std::set<emulator::KernelSource> sources;
      for (size_t j = i; j < (i == 0 ? 1 : attempts.size()); ++j)
        for (const Launch& launch : launches[j]) sources.insert(source_of(launch, *attempts[j].lowered));
      emulator::compile_for_host(sources);
    }
    SCOPED_TRACE(name_of(attempts[i]));
    const Lowered& lowered = *attempts[i].lowered;
    for (const Sizes& sizes : sizes_to_try(lowered.source->graph)) expect_like_cpu_at(sizes, lowered, launches[i]);
  }
}

class KernelOnHost : public ::testing::TestWithParam<std::string> {};

TEST_P(KernelOnHost, IsLikeTheCpu) {
  // The kernels of one case share attempts.
  static std::set<std::pair<const Lowered*, std::string>> passed;
  std::vector<HostAttempt> attempts = attempts_with(GetParam());
  ASSERT_FALSE(attempts.empty()) << "no case in tests/kernels that is small enough to emulate gets this kernel";
  std::erase_if(attempts, [](const HostAttempt& one) { return passed.contains({one.lowered, name_of(one)}); });
  expect_like_cpu(attempts);
  if (HasFailure()) return;
  for (const HostAttempt& one : attempts) passed.emplace(one.lowered, name_of(one));
}

INSTANTIATE_TEST_SUITE_P(Portable, KernelOnHost, ::testing::ValuesIn(portable_kernels()),
                         [](const auto& kernel) { return kernel.param; });

TEST(GenericKernelsOnHost, RandomGraphs) {
  std::deque<Case> cases;
  std::deque<Lowered> lowered;
  std::vector<HostAttempt> attempts;
  // The layouts and the copies are those that the tensor-core kernels get.
  const Target target = target_for("sm_120", KernelSet::kBest);
  for (int seed = 0; seed < 25; ++seed) {
    Case& one = cases.emplace_back(Case{format("seed {}", seed), random_graph(seed)});
    optimize(one.graph);
    apply_precision(one.graph, Precision::kFp32);
    attempts.push_back(generic_attempt(lowered.emplace_back(Lowered{&one, target, make_schedule(one.graph, target)})));
  }
  expect_like_cpu(attempts);
}

class RandomNetworkOnHost : public ::testing::TestWithParam<int> {};

TEST_P(RandomNetworkOnHost, IsLikeTheCpu) {
  Dice dice(~GetParam());
  Case one = random_network(GetParam()).prepared;
  const Target target = target_for(dice.pick({"sm_120", "sm_120", "sm_86", "sm_80", "sm_75"}), KernelSet::kBest);
  if (!target.has_tf32) split_tf32_attention(one.graph);
  Lowered lowered = {&one, target, make_schedule(one.graph, target)};
  join_at_random(lowered.schedule, lowered.target, dice);
  expect_like_cpu({random_attempt(lowered, dice)});
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomNetworkOnHost, ::testing::ValuesIn(test_seeds(6)),
                         ::testing::PrintToStringParamName());

/// Those with epilogues or chains, that are small enough to emulate.
const std::vector<Case>& fused_cases() {
  static const std::vector<Case> kCases = [] {
    std::vector<Case> all;
    for (const std::vector<Case>& some :
         {halo_chain_cases(), scaled_halo_chain_cases(DType::kU8), separable_cases(), scaled_separable_cases(),
          second_output_cases(), squeeze_cases(), cascade_cases(), summed_softmax_cases(), mapped_cases(),
          chain_cases(), pooled_stem_cases(), normed_depthwise_cases(), transformer_cases(DType::kF16),
          product_cases(DType::kF16), scaled_cases(DType::kU8)})
      std::ranges::copy_if(some, std::back_inserter(all), [](const Case& one) {
        const auto is_small = [](const Value& value) { return product(value.shape).typical() < 200'000; };
        return std::ranges::all_of(one.graph.values, is_small);
      });
    return all;
  }();
  return kCases;
}

/// `verify` cannot see that spans fit their mask, and lets a scaled product's operands wait to be folded.
bool may_break_a_rule(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    const auto is_open = [&](ValueId id) { return !graph[id].constant; };
    return node.spans() ||
           (node.is_scaled_product() && std::ranges::any_of(std::span(node.inputs).subspan(1), is_open));
  });
}

class MutantOnHost : public ::testing::TestWithParam<int> {};

// A family that still takes a changed case must still get it right.
TEST_P(MutantOnHost, IsLikeTheCpu) {
  Dice dice(GetParam());
  const Target target = target_for("sm_120", KernelSet::kBest);
  while (true) {
    const Case& original = fused_cases()[dice.below(std::ssize(fused_cases()))];
    std::optional<Graph> graph = mutated(original.graph, dice);
    if (!graph) continue;
    optimize(*graph);
    if (may_break_a_rule(*graph)) continue;
    const Case one = {"a mutant of " + original.name, *graph};
    SCOPED_TRACE(to_string(one.graph));
    Lowered lowered = {&one, target, make_schedule(one.graph, target)};
    if (original.name.starts_with("joined")) {
      if (possible_chains(lowered.schedule, target).empty()) continue;
      join_all(lowered.schedule, target);
    }
    return expect_like_cpu({random_attempt(lowered, dice)});
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, MutantOnHost, ::testing::ValuesIn(test_seeds(10)), ::testing::PrintToStringParamName());

}  // namespace
}  // namespace tenon::testing
