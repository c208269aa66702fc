#include "doctor/self_test.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <deque>
#include <set>

#include "base/parallel.h"
#include "compiler/compiler.h"
#include "compiler/grouping.h"
#include "compiler/program.h"
#include "cpu/cpu.h"
#include "driver/device.h"
#include "runtime/engine.h"
#include "runtime/timing.h"
#include "tune/kernel_store.h"

namespace tenon::doctor {
namespace {

/// A sample's tasks, and then the chains of them. Launches refer to these groups.
struct ScheduledSample {
  size_t sample;
  Target target;
  ProgramSchedule alone;
  std::vector<Chain> chains;
  std::vector<Group> groups;
};

/// A sample with one candidate in it.
struct SampleRun {
  const ScheduledSample* scheduled;
  ProgramSchedule schedule;
  std::vector<Launch> launches;
  KernelCheck check;
};

Launch described(Launch launch, const Group& group, double expected_us) {
  launch.step.info = describe(group);
  launch.expected_us = expected_us;
  return launch;
}

/// What makes one kernel of a method differ much from another.
std::string kind_of(const Candidate& candidate, const Group& group) {
  const Task& task = group.tasks.front();
  return format("{} {} {} {} {}", candidate.family, candidate.method, task.op.index(), describe(group).precision,
                candidate.generic || task.inputs.empty() ? "" : name_of(task.inputs.front().dtype));
}

void add_runs(const ScheduledSample& scheduled, const std::string& sample, std::set<std::string>& kinds,
              std::vector<SampleRun>& runs) {
  const std::vector<Group>& groups = scheduled.groups;
  std::vector<Launch> generic;
  generic.reserve(groups.size());
  for (const Group& group : groups)
    generic.push_back(group.is_lone() ? described(generic_launch(group.tasks.front(), scheduled.target), group, 1)
                                      : Launch{.expected_us = INFINITY});
  for (size_t i = 0; i < groups.size(); ++i)
    for (const Candidate& candidate : candidates_for(groups[i], scheduled.target)) {
      if (!kinds.insert(kind_of(candidate, groups[i])).second) continue;
      std::vector<Launch> launches = generic;
      if (!candidate.generic) launches[i] = described(candidate.generate(), groups[i], 0);
      std::vector<Chain> chains = scheduled.chains;
      SampleRun run = {&scheduled, scheduled.alone, {}, {std::string(candidate.family), candidate.variant, sample}};
      run.launches = take_quicker_chains(run.schedule.parts.front(), chains, launches);
      runs.push_back(std::move(run));
    }
}

/// Empty if there is none beyond rounding.
std::string difference_between(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) return format("it gave {}, not {}", describe(actual), describe(expected));
  // Two units in the last place of the largest: a chain's inner result and its output are both rounded. A float32 sum
  // of a thousand inexact terms is good to about the square root of that many roundings.
  const DType dtype = expected.dtype();
  const double unit = dtype == DType::kF16 ? 0x1p-9 : dtype == DType::kBF16 ? 0x1p-6 : is_float(dtype) ? 0x1p-18 : 0;
  const std::vector<double> given = to_doubles(actual), right = to_doubles(expected);
  double largest = 0;
  for (const double value : right) largest = std::max(largest, std::abs(value));
  for (size_t i = 0; i < given.size(); ++i)
    if (!(std::abs(given[i] - right[i]) <= unit * largest))
      return format("element {} of {} is {}, not {}", i, describe(expected), given[i], right[i]);
  return "";
}

std::string failure_on(int device, const SampleRun& run, const KernelStore& kernels, const TensorMap& inputs,
                       const TensorMap& expected) {
  Linker linker(run.scheduled->target);
  Program program = link_program(
      std::string(kNetworkProgram), run.schedule, run.launches,
      [&](const Launch& launch) { return kernels[launch].image; }, linker);
  const TensorMap outputs =
      Context(engine_from_plan(std::move(linker).finish({std::move(program)}), device)).run(inputs);
  for (const auto& [name, tensor] : expected)
    if (std::string difference = difference_between(outputs.at(name), tensor); !difference.empty()) return difference;
  return "";
}

std::vector<Target> targets_to_check(const std::string& arch, int nvrtc, std::optional<int> device) {
  std::vector<Target> targets;
  for (const KernelSet set : {KernelSet::kBest, KernelSet::kPortable})
    targets.push_back(
        within_nvrtc(device ? target_for(arch, set, device_info(*device)) : target_for(arch, set), nvrtc));
  if (!targets.front().has_tma) targets.pop_back();  // They are the same.
  return targets;
}

}  // namespace

std::vector<KernelCheck> check_kernels(std::span<const KernelSample> samples, const std::string& arch, const Jit& jit,
                                       std::optional<int> device) {
  std::deque<ScheduledSample> all;
  std::set<std::string> kinds;
  std::vector<SampleRun> runs;
  for (const Target& target : targets_to_check(arch, jit.version(), device))
    for (size_t i = 0; i < samples.size(); ++i) {
      ScheduledSample& one = all.emplace_back(ScheduledSample{i, target, schedule_program(samples[i].graph, target)});
      one.chains = possible_chains(one.alone.parts.front(), one.target);
      one.groups = one.alone.parts.front().groups;
      for (const Chain& chain : one.chains) one.groups.push_back(chain.group);
      add_runs(one, samples[i].name, kinds, runs);
    }

  KernelStore kernels(jit, arch);
  std::vector<const Launch*> launches;
  for (const SampleRun& run : runs)
    for (const Launch& launch : run.launches) launches.push_back(&launch);
  kernels.try_to_compile(launches);
  std::vector<TensorMap> expected(samples.size());
  if (device)
    parallel_for(std::ssize(samples), [&](int64_t i) { expected[i] = cpu::run(samples[i].graph, samples[i].inputs); });

  std::vector<KernelCheck> checks;
  for (const SampleRun& run : runs) {
    KernelCheck& check = checks.emplace_back(run.check);
    const size_t sample = run.scheduled->sample;
    try {
      for (const Launch& launch : run.launches)
        if (kernels[launch].failure) std::rethrow_exception(kernels[launch].failure);
      if (device) check.failure = failure_on(*device, run, kernels, samples[sample].inputs, expected[sample]);
    } catch (const Error& error) {
      check.failure = error.what();
      if (error.code() == ErrorCode::kDevice) break;  // All that follows would fail for the same reason.
    }
  }
  return checks;
}

SelfTest self_test(int device) {
  const auto start = std::chrono::steady_clock::now();
  const DeviceInfo& gpu = device_info(device);
  SelfTest result = {device, native_arch(gpu)};
  const Jit jit(device_headers(), Cache(""), {gpu.driver_version, result.arch});
  result.nvrtc = jit.version();
  const PinnedBuffer picture(device, kSamplePictureBytes);
  result.checks = check_kernels(kernel_samples(picture.span().first<kSamplePictureBytes>()), result.arch, jit, device);

  KernelSample network = small_network();
  result.network = network.name;
  if (std::ranges::all_of(result.checks, [](const KernelCheck& check) { return check.failure.empty(); })) {
    std::vector<Plan> plans = compile({{std::string(kNetworkProgram), std::move(network.graph)}},
                                      {.precision = Precision::kFp16}, {.device = device, .cache_folder = ""});
    Context context(engine_from_plan(std::move(plans.front()), device));
    PortBuffers ports = upload_ports(context, network.inputs);
    std::vector<double> times = time_runs(context, ports);
    result.network_ms = median(times);
  }
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return result;
}

}  // namespace tenon::doctor
