#include "tune/tuner.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <utility>

#include "base/hash.h"
#include "base/parallel.h"
#include "base/version.h"
#include "driver/device.h"
#include "kernels/task/families.h"
#include "tune/trial.h"

namespace tenon {
namespace {

// A candidate whose estimate is this many times the best one's is not worth compiling.
constexpr double kHopelessRatio = 3;

struct Winner {
  std::string variant;  ///< Empty if no contender will do.
  double us = 0;
};

/// Groups with one key, and what is known of them.
struct Problem {
  const Group* group = nullptr;
  std::vector<const Candidate*> shortlist;
  std::optional<Winner> winner;
};

/// A lone task's generic candidate stays, in case the others fail, but is not preferred to them.
void keep_family(Candidates& candidates, const std::string& name) {
  const auto is_asked = [&](const Candidate& one) { return one.family == name || one.method == name; };
  if (name != "generic" && std::ranges::none_of(candidates, is_asked)) return;
  std::erase_if(candidates, [&](const Candidate& one) { return !one.generic && !is_asked(one); });
  for (Candidate& candidate : candidates)
    if (!is_asked(candidate)) candidate.estimated_us = INFINITY;
  std::ranges::stable_sort(candidates, {}, &Candidate::estimated_us);
}

/// Estimates compare better within a method than between methods, so the methods take turns.
std::vector<const Candidate*> shortlist_of(const Candidates& candidates, int length) {
  std::map<std::string_view, int> places;
  std::multimap<int, const Candidate*> by_place;
  for (const Candidate& candidate : candidates)
    if (candidate.estimated_us <= kHopelessRatio * candidates.front().estimated_us)
      by_place.emplace(places[candidate.method]++, &candidate);
  std::vector<const Candidate*> shortlist;
  for (const auto& [place, candidate] : by_place)
    if (std::ssize(shortlist) < length) shortlist.push_back(candidate);
  return shortlist;
}

/// The generic kernels' sources say what is computed, and the views say on how much.
std::string problem_key(const Group& group, const Target& target, const std::vector<const Candidate*>& shortlist,
                        const std::string& machine) {
  std::string text = machine;
  for (const Launch& launch : reference_launches(group, target)) text += launch.source;
  for (const std::vector<const View*>& views : {group.inputs(), group.outputs()})
    for (const View* view : views)
      text += format("\n{} {} {}", join(typical(view->shape), ","), join(typical(view->strides), ","),
                     view->constant.has_value());
  for (const Task& task : group.tasks)
    if (const auto* lidar = std::get_if<SparseConv>(&task.op)) text += format("\n{} rows", lidar->typical_count);
  for (const Candidate* candidate : shortlist) text += "\n" + candidate->variant;
  return content_key(text);
}

std::optional<Winner> cached_winner(const Cache& cache, const std::string& key, const Problem& problem) {
  const std::optional<std::string> text = cache.get(key);
  if (!text) return std::nullopt;
  Winner winner;
  const char* const end = std::from_chars(text->data(), text->data() + text->size(), winner.us).ptr;
  winner.variant = text->substr(std::min<size_t>(end - text->data() + 1, text->size()));
  if (std::ranges::count(problem.shortlist, winner.variant, &Candidate::variant) == 0) return std::nullopt;
  return winner;
}

Winner judge(const Problem& problem, const std::vector<TrialResult>& results, const TuneOptions& options) {
  const std::string name = describe(*problem.group).name;
  std::optional<Winner> winner;
  for (size_t i = 0; i < results.size(); ++i) {
    const Candidate& candidate = *problem.shortlist[i];
    if (options.log)
      options.log(format("{} +{} | {} | estimated {:.2f} | timed {:.2f}", name,
                         problem.group->tasks.back().sides.size(), candidate.variant, candidate.estimated_us,
                         results[i].us));
    if (!results[i].correct && options.notice)
      options.notice(format("kernel '{}' gave a wrong result for {} and is not used; please report this",
                            candidate.variant, name));
    if (results[i].correct && (!winner || results[i].us < winner->us)) winner = {candidate.variant, results[i].us};
  }
  return winner.value_or(Winner());
}

Trial trial_of(const Problem& problem, const Target& target) {
  std::vector<std::string> variants;
  variants.reserve(problem.shortlist.size());
  for (const Candidate* candidate : problem.shortlist) variants.push_back(candidate->variant);
  return {*problem.group, target, variants};
}

/// Another release of NVRTC may refuse one candidate, which is no reason to fail the build.
bool drop_uncompiled(Problem& problem, const Trial& trial, const KernelStore& kernels, const TuneOptions& options) {
  std::vector<const Candidate*> compiled;
  for (size_t i = 0; i < problem.shortlist.size(); ++i) {
    if (!kernels[trial.contender(i)].failure)
      compiled.push_back(problem.shortlist[i]);
    else if (options.notice)
      options.notice(format("kernel '{}' did not compile for {} and is not used; please report this",
                            problem.shortlist[i]->variant, describe(*problem.group).name));
  }
  return std::exchange(problem.shortlist, compiled).size() != compiled.size();
}

void hold_trials(std::map<std::string, Problem>& problems, const Target& target, KernelStore& kernels,
                 const TuneOptions& options) {
  std::vector<std::pair<const std::string, Problem>*> open;
  for (auto& entry : problems) {
    entry.second.winner = cached_winner(options.timings, entry.first, entry.second);
    if (!entry.second.winner) open.push_back(&entry);
  }
  std::vector<std::optional<Trial>> trials(open.size());
  parallel_for(std::ssize(open), [&](int64_t i) { trials[i] = trial_of(open[i]->second, target); });
  std::vector<const Launch*> launches;
  for (const std::optional<Trial>& trial : trials) std::ranges::copy(trial->launches(), std::back_inserter(launches));
  kernels.try_to_compile(launches, options.progress);

  for (size_t i = 0; i < open.size(); ++i) {
    auto& [key, problem] = *open[i];
    if (drop_uncompiled(problem, *trials[i], kernels, options)) trials[i] = trial_of(problem, target);
    kernels.compile(trials[i]->launches());
    problem.winner =
        problem.shortlist.empty() ? Winner() : judge(problem, trials[i]->run(kernels, *options.device), options);
    trials[i].reset();
    options.timings.put(key, format("{} {}", problem.winner->us, problem.winner->variant));
    if (options.progress) options.progress("timing kernels", static_cast<int>(i) + 1, static_cast<int>(open.size()));
  }
}

Launch launch_of(const Group& group, const Candidates& candidates, const Winner& winner) {
  const auto chosen = winner.variant.empty() ? std::ranges::find(candidates, true, &Candidate::generic)
                                             : std::ranges::find(candidates, winner.variant, &Candidate::variant);
  if (chosen == candidates.end()) return {.expected_us = INFINITY};
  Launch launch = chosen->generate();
  launch.expected_us = winner.us > 0 ? winner.us : chosen->estimated_us;
  StepInfo& info = launch.step.info = describe(group);
  info.variant = chosen->variant, info.tuned_us = winner.us;
  return launch;
}

}  // namespace

std::vector<Launch> choose_kernels(std::span<const Group> groups, const Target& target, KernelStore& kernels,
                                   const TuneOptions& options) {
  std::vector<Candidates> candidates(groups.size());
  parallel_for(std::ssize(groups), [&](int64_t i) {
    candidates[i] = candidates_for(groups[i], target);
    if (!options.family.empty()) keep_family(candidates[i], options.family);
  });

  std::map<std::string, Problem> problems;
  std::vector<const Problem*> problem_of(groups.size());
  if (options.device) {
    const DeviceInfo& device = device_info(*options.device);
    const std::string machine = format("{} {} {} {} {}\n", version(), kernels.jit().fingerprint(), target.arch,
                                       device.name, device.multiprocessors);
    for (size_t i = 0; i < groups.size(); ++i) {
      if (candidates[i].empty() || candidates[i].front().follows_data) continue;
      std::vector<const Candidate*> shortlist = shortlist_of(candidates[i], options.shortlist);
      if ((shortlist.size() == 1 && shortlist[0]->generic) ||
          product(groups[i].tasks.back().output.shape).typical() == 0)
        continue;
      const std::string key = problem_key(groups[i], target, shortlist, machine);
      problem_of[i] = &problems.try_emplace(key, Problem{&groups[i], std::move(shortlist)}).first->second;
    }
    hold_trials(problems, target, kernels, options);
  }

  std::vector<Launch> launches(groups.size());
  parallel_for(std::ssize(groups), [&](int64_t i) {
    Winner winner = problem_of[i] ? *problem_of[i]->winner : Winner();
    if (!problem_of[i] && !candidates[i].empty()) winner.variant = candidates[i].front().variant;
    launches[i] = launch_of(groups[i], candidates[i], winner);
  });
  std::vector<const Launch*> chosen;
  chosen.reserve(launches.size());
  for (const Launch& launch : launches)
    if (!launch.source.empty()) chosen.push_back(&launch);
  kernels.compile(chosen, options.progress);
  return launches;
}

}  // namespace tenon
