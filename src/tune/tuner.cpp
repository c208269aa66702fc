#include "tune/tuner.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <sstream>
#include <utility>

#include "base/hash.h"
#include "base/parallel.h"
#include "base/version.h"
#include "driver/device.h"
#include "kernels/task/families.h"
#include "tune/record.h"
#include "tune/trial.h"

namespace tenon {
namespace {

// A candidate whose estimate is this many times the best one's is not worth compiling.
constexpr double kHopelessRatio = 2;

constexpr size_t kMostRivals = 3;

// A build compiles at most so many whole shortlists. With half its candidates, a model loses about 1 % of its speed.
constexpr int kMostShortlists = 48;
constexpr size_t kFewestContenders = 2;

/// The winner, then its rivals. Empty if no contender will do.
using Ranking = std::vector<TimedVariant>;

/// Groups with one key, and what is known of them.
struct Contest {
  const Group* group = nullptr;
  std::vector<const Candidate*> shortlist;
  std::string key;  ///< Of its timings in the cache.
  std::optional<Ranking> ranking;
  int uses = 0;
};

/// A lone task's generic candidate stays, in case the others fail, but is not preferred to them.
void keep_family(Candidates& candidates, const std::string& name) {
  const auto is_asked = [&](const Candidate& one) {
    return one.family == name || (one.variant + " ").starts_with(name + " ");
  };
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
std::string contest_key(const Group& group, const Target& target, const std::vector<const Candidate*>& shortlist,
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

/// Drops the contenders that are the least likely to gain time, until `most` are left in all.
void trim_shortlists(std::map<std::string, Contest>& contests, size_t most) {
  std::multimap<double, Contest*> by_promise;
  size_t count = 0;
  for (auto& [key, contest] : contests) {
    count += contest.shortlist.size();
    const double us = contest.uses * contest.shortlist.front()->estimated_us;
    for (size_t place = kFewestContenders; place < contest.shortlist.size(); ++place)
      by_promise.emplace(us / static_cast<double>(place * place), &contest);
  }
  for (auto least = by_promise.begin(); count > most && least != by_promise.end(); ++least, --count)
    least->second->shortlist.pop_back();
  for (auto& [key, contest] : contests) contest.key = content_key(format("{} {}", key, contest.shortlist.size()));
}

std::optional<Ranking> cached_ranking(const Cache& cache, const Contest& contest) {
  std::istringstream lines(cache.get(contest.key).value_or(""));
  Ranking ranking;
  for (TimedVariant timed; lines >> timed.us >> std::ws && std::getline(lines, timed.variant);) {
    if (std::ranges::count(contest.shortlist, timed.variant, &Candidate::variant) == 0) return std::nullopt;
    ranking.push_back(timed);
  }
  return ranking.empty() ? std::nullopt : std::optional(ranking);
}

Ranking judge(const Contest& contest, const std::vector<TrialResult>& results, const TuneOptions& options) {
  const std::string name = describe(*contest.group).name;
  Ranking ranking;
  for (size_t i = 0; i < results.size(); ++i) {
    const Candidate& candidate = *contest.shortlist[i];
    if (options.log)
      options.log(format("{} +{} | {} | estimated {:.2f} | timed {:.2f}", name,
                         contest.group->tasks.back().sides.size(), candidate.variant, candidate.estimated_us,
                         results[i].us));
    if (!results[i].correct && options.notice)
      options.notice(format("kernel '{}' gave a wrong result for {} and is not used; please report this",
                            candidate.variant, name));
    if (results[i].correct) ranking.push_back({candidate.variant, results[i].us});
  }
  std::ranges::stable_sort(ranking, {}, &TimedVariant::us);
  while (ranking.size() > 1 + kMostRivals || (ranking.size() > 1 && ranking.back().us > 1.2 * ranking.front().us + 0.3))
    ranking.pop_back();
  return ranking;
}

Trial trial_of(const Contest& contest, const Target& target) {
  std::vector<std::string> variants;
  variants.reserve(contest.shortlist.size());
  for (const Candidate* candidate : contest.shortlist) variants.push_back(candidate->variant);
  return {*contest.group, target, variants};
}

/// Another release of NVRTC may refuse one candidate, which is no reason to fail the build.
bool drop_uncompiled(Contest& contest, const Trial& trial, const KernelStore& kernels, const TuneOptions& options) {
  std::vector<const Candidate*> compiled;
  for (size_t i = 0; i < contest.shortlist.size(); ++i) {
    if (!kernels[trial.contender(i)].failure)
      compiled.push_back(contest.shortlist[i]);
    else if (options.notice)
      options.notice(format("kernel '{}' did not compile for {} and is not used; please report this",
                            contest.shortlist[i]->variant, describe(*contest.group).name));
  }
  return std::exchange(contest.shortlist, compiled).size() != compiled.size();
}

void hold_trials(std::map<std::string, Contest>& contests, const Target& target, KernelStore& kernels,
                 const TuneOptions& options) {
  std::vector<Contest*> open;
  for (auto& [key, contest] : contests) {
    contest.ranking = cached_ranking(options.timings, contest);
    if (!contest.ranking) open.push_back(&contest);
  }
  std::vector<std::optional<Trial>> trials(open.size());
  parallel_for(std::ssize(open), [&](int64_t i) { trials[i] = trial_of(*open[i], target); });
  std::vector<const Launch*> launches;
  for (const std::optional<Trial>& trial : trials) std::ranges::copy(trial->launches(), std::back_inserter(launches));
  kernels.try_to_compile(launches, options.progress);

  for (size_t i = 0; i < open.size(); ++i) {
    Contest& contest = *open[i];
    if (drop_uncompiled(contest, *trials[i], kernels, options)) trials[i] = trial_of(contest, target);
    kernels.compile(trials[i]->launches());
    const std::vector<TrialResult> results =
        contest.shortlist.empty() ? std::vector<TrialResult>() : trials[i]->run(kernels, *options.device);
    contest.ranking = judge(contest, results, options);
    if (!options.record_file.empty())
      record_timings(options.record_file, *contest.group, contest.uses, target, contest.shortlist, results);
    trials[i].reset();
    options.timings.put(contest.key, join(*contest.ranking, "\n", [](const TimedVariant& one) {
                          return format("{} {}", one.us, one.variant);
                        }));
    if (options.progress) options.progress("timing kernels", static_cast<int>(i) + 1, static_cast<int>(open.size()));
  }
}

/// With no variant, the generic candidate's.
Launch launch_among(const Candidates& candidates, const Group& group, const Target& target,
                    const TimedVariant& winner) {
  // The estimates are fitted to launches that overlap. On an H200, one that does not takes this much longer.
  constexpr double kSerialLaunchUs = 0.5;
  const auto chosen = winner.variant.empty() ? std::ranges::find(candidates, true, &Candidate::generic)
                                             : std::ranges::find(candidates, winner.variant, &Candidate::variant);
  if (chosen == candidates.end()) return {.expected_us = INFINITY};
  Launch launch = chosen->generate();
  launch.expected_us =
      winner.us > 0 ? winner.us : chosen->estimated_us + (target.has_dependent_launch ? 0 : kSerialLaunchUs);
  StepInfo& info = launch.step.info = describe(group);
  info.variant = chosen->variant, info.method = chosen->method, info.two_four = chosen->two_four;
  info.tuned_us = winner.us;
  return launch;
}

}  // namespace

Launch launch_of(const Group& group, const Target& target, const TimedVariant& timed) {
  return launch_among(candidates_for(group, target), group, target, timed);
}

std::vector<Launch> choose_kernels(std::span<const Group> groups, const Target& target, KernelStore& kernels,
                                   const TuneOptions& options, std::vector<Standing>* standings) {
  if (standings != nullptr) standings->assign(groups.size(), {});
  std::vector<Candidates> candidates(groups.size());
  parallel_for(std::ssize(groups), [&](int64_t i) {
    candidates[i] = candidates_for(groups[i], target);
    if (!options.family.empty()) keep_family(candidates[i], options.family);
  });

  std::map<std::string, Contest> contests;
  std::vector<const Contest*> contest_of(groups.size());
  if (options.device) {
    const DeviceInfo& device = device_info(*options.device);
    const std::string machine = format("{} {} {} {} {}\n", version(), kernels.jit().fingerprint(), target.arch,
                                       device.name, device.multiprocessors);
    for (size_t i = 0; i < groups.size(); ++i) {
      if (candidates[i].empty() || candidates[i].front().follows_data) continue;
      std::vector<const Candidate*> shortlist =
          shortlist_of(candidates[i], groups[i].is_lone() ? options.shortlist : (options.shortlist + 1) / 2);
      if ((shortlist.size() == 1 && shortlist[0]->generic) ||
          product(groups[i].tasks.back().output.shape).typical() == 0)
        continue;
      const std::string key = contest_key(groups[i], target, shortlist, machine);
      Contest& contest = contests.try_emplace(key, Contest{&groups[i], std::move(shortlist)}).first->second;
      ++contest.uses;
      contest_of[i] = &contest;
    }
    trim_shortlists(contests, size_t{kMostShortlists} * options.shortlist);
    hold_trials(contests, target, kernels, options);
  }

  std::vector<Launch> launches(groups.size());
  parallel_for(std::ssize(groups), [&](int64_t i) {
    Ranking ranking = contest_of[i] ? *contest_of[i]->ranking : Ranking();
    if (!contest_of[i] && !candidates[i].empty()) ranking = {{candidates[i].front().variant}};
    if (ranking.empty()) ranking.emplace_back();
    launches[i] = launch_among(candidates[i], groups[i], target, ranking.front());
    if (standings != nullptr && contest_of[i])
      (*standings)[i] = {contest_of[i]->key, {ranking.begin() + 1, ranking.end()}};
  });
  return launches;
}

void compile_launches(std::span<const Launch> launches, KernelStore& kernels, const Progress& progress) {
  std::vector<const Launch*> chosen;
  chosen.reserve(launches.size());
  for (const Launch& launch : launches)
    if (!launch.source.empty()) chosen.push_back(&launch);
  kernels.compile(chosen, progress);
}

}  // namespace tenon
