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
#include "tune/trial.h"

namespace tenon {
namespace {

// A candidate whose estimate is this many times the best one's is not worth compiling.
constexpr double kHopelessRatio = 3;

struct Winner {
  std::string variant;
  double us = 0;
};

/// Tasks with one key, and what is known of them.
struct Problem {
  const Task* task = nullptr;
  std::vector<const Candidate*> shortlist;
  std::optional<Winner> winner;
};

const Candidate& generic_of(const std::vector<Candidate>& candidates) {
  return *std::ranges::find(candidates, true, &Candidate::generic);
}

std::string family_of(const Candidate& candidate) { return candidate.variant.substr(0, candidate.variant.find(' ')); }

/// The generic candidate stays, to check the others against, but is never chosen.
void keep_family(std::vector<Candidate>& candidates, const std::string& family) {
  if (std::ranges::count(candidates, family, family_of) == 0) return;
  std::erase_if(candidates, [&](const Candidate& one) { return !one.generic && family_of(one) != family; });
  if (family != "generic") std::ranges::find(candidates, true, &Candidate::generic)->estimated_us = INFINITY;
  std::ranges::stable_sort(candidates, {}, &Candidate::estimated_us);
}

/// Estimates compare better within a family than between families, so the families take turns.
std::vector<const Candidate*> shortlist_of(const std::vector<Candidate>& candidates, int length) {
  std::map<std::string, int> places;
  std::multimap<int, const Candidate*> by_place;
  for (const Candidate& candidate : candidates)
    if (candidate.estimated_us <= kHopelessRatio * candidates.front().estimated_us)
      by_place.emplace(places[family_of(candidate)]++, &candidate);
  std::vector<const Candidate*> shortlist;
  for (const auto& [place, candidate] : by_place)
    if (std::ssize(shortlist) < length) shortlist.push_back(candidate);
  return shortlist;
}

/// The generic kernel's source says what is computed, and the views say on how much.
std::string problem_key(const Task& task, const Target& target, const std::vector<Candidate>& candidates,
                        const std::vector<const Candidate*>& shortlist, const std::string& machine) {
  std::string text = machine + generic_of(candidates).generate().source;
  const auto add = [&](const View& view) {
    text += format("\n{} {} {}", join(typical(view.shape), ","), join(typical(view.strides), ","),
                   view.constant.has_value());
  };
  for (const View* view : views_read_by(task)) add(*view);
  add(task.output);
  if (task.producer) text += generic_launch(*task.producer, target).source;
  if (const auto* sparse = std::get_if<SparseConv>(&task.op)) text += format("\n{} rows", sparse->typical_count);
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
  const std::string name = describe(*problem.task).name;
  std::optional<Winner> winner;
  for (size_t i = 0; i < results.size(); ++i) {
    const Candidate& candidate = *problem.shortlist[i];
    if (options.log)
      options.log(format("{} +{} | {} | estimated {:.2f} | timed {:.2f}", name, problem.task->sides.size(),
                         candidate.variant, candidate.estimated_us, results[i].us));
    if (!results[i].correct && options.notice)
      options.notice(format("kernel '{}' gave a wrong result for {} and is not used; please report this",
                            candidate.variant, name));
    if (results[i].correct && (!winner || results[i].us < winner->us)) winner = {candidate.variant, results[i].us};
  }
  return winner.value_or(Winner{"generic"});
}

Trial trial_of(const Problem& problem, const Target& target) {
  std::vector<std::string> variants;
  variants.reserve(problem.shortlist.size());
  for (const Candidate* candidate : problem.shortlist) variants.push_back(candidate->variant);
  return {*problem.task, target, std::move(variants)};
}

/// Another release of NVRTC may refuse one candidate, which is no reason to fail the build.
bool drop_uncompiled(Problem& problem, const Trial& trial, const KernelStore& kernels, const TuneOptions& options) {
  std::vector<const Candidate*> compiled;
  for (size_t i = 0; i < problem.shortlist.size(); ++i) {
    if (!kernels[trial.contender(i)].failure)
      compiled.push_back(problem.shortlist[i]);
    else if (options.notice)
      options.notice(format("kernel '{}' did not compile for {} and is not used; please report this",
                            problem.shortlist[i]->variant, describe(*problem.task).name));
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
    problem.winner = problem.shortlist.empty() ? Winner{"generic"}
                                               : judge(problem, trials[i]->run(kernels, *options.device), options);
    trials[i].reset();
    options.timings.put(key, format("{} {}", problem.winner->us, problem.winner->variant));
    if (options.progress) options.progress("timing kernels", static_cast<int>(i) + 1, static_cast<int>(open.size()));
  }
}

}  // namespace

std::vector<Launch> choose_kernels(std::span<const Task> tasks, const Target& target, KernelStore& kernels,
                                   const TuneOptions& options) {
  std::vector<std::vector<Candidate>> candidates(tasks.size());
  parallel_for(std::ssize(tasks), [&](int64_t i) {
    candidates[i] = candidates_for(tasks[i], target);
    if (!options.family.empty()) keep_family(candidates[i], options.family);
  });

  std::map<std::string, Problem> problems;
  std::vector<const Problem*> problem_of(tasks.size());
  if (options.device) {
    const DeviceInfo& device = device_info(*options.device);
    const std::string machine = format("{} {} {} {} {}\n", version(), kernels.jit().fingerprint(), target.arch,
                                       device.name, device.multiprocessors);
    for (size_t i = 0; i < tasks.size(); ++i) {
      if (candidates[i].front().follows_data) continue;
      std::vector<const Candidate*> shortlist = shortlist_of(candidates[i], options.shortlist);
      if ((shortlist.size() == 1 && shortlist[0]->generic) || product(tasks[i].output.shape).typical() == 0) continue;
      const std::string key = problem_key(tasks[i], target, candidates[i], shortlist, machine);
      problem_of[i] = &problems.try_emplace(key, Problem{&tasks[i], std::move(shortlist)}).first->second;
    }
    hold_trials(problems, target, kernels, options);
  }

  std::vector<Launch> launches(tasks.size());
  parallel_for(std::ssize(tasks), [&](int64_t i) {
    const Winner winner = problem_of[i] ? *problem_of[i]->winner : Winner{candidates[i].front().variant};
    const Candidate& chosen = *std::ranges::find(candidates[i], winner.variant, &Candidate::variant);
    launches[i] = chosen.generate();
    launches[i].expected_us = winner.us > 0 ? winner.us : chosen.estimated_us;
    StepInfo& info = launches[i].step.info = describe(tasks[i]);
    info.variant = winner.variant, info.tuned_us = winner.us;
  });
  std::vector<const Launch*> chosen;
  chosen.reserve(launches.size());
  for (const Launch& launch : launches) chosen.push_back(&launch);
  kernels.compile(chosen, options.progress);
  return launches;
}

}  // namespace tenon
