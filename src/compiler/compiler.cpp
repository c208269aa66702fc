#include "compiler/compiler.h"

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <utility>

#include "compiler/grouping.h"
#include "compiler/plan_target.h"
#include "compiler/program.h"
#include "compiler/rehearsal.h"
#include "compiler/unread_steps.h"
#include "driver/device.h"
#include "passes/passes.h"
#include "passes/run_pass.h"
#include "tune/tuner.h"

namespace tenon {
namespace {

TuneOptions tune_options(const BuildEnvironment& environment, bool on_device) {
  TuneOptions options = {.device = on_device ? environment.device : std::nullopt,
                         .timings = cache_named(environment, "timings"),
                         .progress = environment.progress,
                         .notice = environment.notice};
  if (const char* length = std::getenv("TENON_TUNE_SHORTLIST")) options.shortlist = std::max(1, std::atoi(length));
  if (const char* family = std::getenv("TENON_TUNE_FAMILY")) options.family = family;
  if (const char* file = std::getenv("TENON_TUNE_RECORD")) options.record_file = file;
  if (std::getenv("TENON_TUNE_LOG")) options.log = environment.notice;
  return options;
}

void add_remarks(StepInfo& info, const std::map<std::string, std::string>& by_origin) {
  for (const std::string& origin : info.origins)
    if (const auto found = by_origin.find(origin); found != by_origin.end() && info.flops > 0)
      if (std::ranges::count(info.remarks, found->second) == 0) info.remarks.push_back(found->second);
}

/// Gives the most shared memory that any of them needs.
int check_plugins_fit(std::span<const Launch> launches, const KernelStore& kernels, const Target& target) {
  int most = 0;
  for (const Launch& launch : launches) {
    if (launch.plugin.empty()) continue;
    const int bytes = launch.step.shared_bytes + kernels[launch].static_shared_bytes;
    if (bytes > target.plugin_shared_bytes)
      fail(ErrorCode::kInvalidArgument,
           "{} needs {} bytes of shared memory, and a block on {} may have {}. Ask for less", launch.step.info.name,
           bytes, target.arch, target.plugin_shared_bytes);
    most = std::max(most, bytes);
  }
  return most;
}

Plan compile_for(const std::vector<NamedGraph>& graphs, const PlanTarget& wanted, const BuildEnvironment& environment) {
  const Target& target = wanted.target;
  const bool tuned = wanted.is_tuned;
  const Jit jit(device_headers(), cache_named(environment, "kernels"), wanted.consumer, environment.source_folder);

  // All programs' groups are tuned together, which keeps every core busy.
  std::deque<ProgramSchedule> schedules;
  std::vector<Schedule*> parts;
  const auto schedule = [&](Graph graph, const Caches& caches) {
    if (!target.has_tf32) TENON_PASS(split_tf32_attention, graph);
    for (Schedule& part : schedules.emplace_back(schedule_program(std::move(graph), target, caches)).parts)
      parts.push_back(&part);
  };
  for (const NamedGraph& named : graphs) {
    const Caches caches = find_caches(named.graph);
    schedule(named.graph, caches);
    if (named.one_token) schedule(named.one_token->graph, caches);
  }
  KernelStore kernels(jit, target.arch);
  const TuneOptions options = tune_options(environment, tuned);
  std::vector<Standing> standings;
  std::vector<Launch> launches = choose_groups(
      parts, target,
      [&](std::span<const Group> groups) { return choose_kernels(groups, target, kernels, options, &standings); },
      [&](std::span<const Chain> chains, std::span<Launch> chosen) {
        if (tuned) rehearse(schedules.front(), chains, standings, chosen, target, kernels, options);
      });
  launches = drop_unread_steps(parts, std::move(launches));
  compile_launches(launches, kernels, options.progress);
  const int plugins_bytes = check_plugins_fit(launches, kernels, target);

  Linker linker(target);
  std::vector<Program> programs;
  std::span<const Launch> rest = launches;
  auto next = schedules.begin();
  const auto link_next = [&](const std::string& name) {
    size_t count = 0;
    for (const Schedule& part : next->parts) count += part.groups.size();
    const std::span<const Launch> own = std::exchange(rest, rest.subspan(count)).first(count);
    return link_program(name, *next++, own, [&](const Launch& launch) { return kernels[launch].image; }, linker);
  };
  for (const NamedGraph& named : graphs) {
    Program& program = programs.emplace_back(link_next(named.name));
    if (named.one_token) add_one_token_steps(program, link_next(named.name), named.one_token->tokens);
    for (Step& step : program.steps) add_remarks(step.info, named.remarks);
  }
  Plan plan = std::move(linker).finish(std::move(programs));
  for (Kernel& kernel : plan.kernels) {
    const KernelStore::Entry& compiled = kernels[{.source = std::string(kernel.source.text())}];
    kernel.registers = compiled.registers, kernel.spill_bytes = compiled.spill_bytes;
    kernel.static_shared_bytes = compiled.static_shared_bytes;
  }
  plan.shared_bytes = std::max(plan.shared_bytes, plugins_bytes);
  plan.driver_version = jit.driver_version_needed(target.arch);
  if (tuned) plan.tuned_on = device_info(*environment.device).name;
  check_plan_fits(plan, environment);
  return plan;
}

}  // namespace

Cache cache_named(const BuildEnvironment& environment, const std::string& name) {
  return Cache(environment.cache_folder.empty() ? "" : environment.cache_folder + "/" + name,
               environment.read_only_cache);
}

std::map<std::string, std::string> prepare_network(Graph& network, const BuildOptions& options) {
  const Precisions precisions(network, options.precision, options.layer_precisions, options.widened);
  std::map<std::string, std::string> remarks = TENON_PASS(use_8_bits, network, precisions);
  TENON_PASS(scale_integer_products, network);
  TENON_PASS(keep_byte_weights, network, precisions);
  optimize(network);
  optimize_for_gpu(network, precisions);
  TENON_PASS(apply_precision, network, precisions);
  return remarks;
}

void prepare_program(NamedGraph& network, const BuildOptions& options) {
  network.one_token = split_off_one_token(network.graph);
  if (network.one_token) prepare_network(network.one_token->graph, options);
  network.remarks.merge(prepare_network(network.graph, options));
}

std::vector<Plan> compile(std::vector<NamedGraph> graphs, const BuildOptions& options,
                          const BuildEnvironment& environment) {
  prepare_program(graphs.front(), options);
  for (NamedGraph& stage : std::span(graphs).subspan(1)) optimize(stage.graph);
  return compile_prepared(graphs, options, environment);
}

std::vector<Plan> compile_prepared(const std::vector<NamedGraph>& graphs, const BuildOptions& options,
                                   const BuildEnvironment& environment) {
  std::vector<PlanTarget> targets;
  for (const std::string& arch : architectures_of(environment))
    targets.push_back(plan_target(arch, options, environment));

  std::vector<Plan> plans;
  plans.reserve(targets.size());
  for (const PlanTarget& target : targets) plans.push_back(compile_for(graphs, target, environment));
  return plans;
}

}  // namespace tenon
