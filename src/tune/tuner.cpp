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
#include "tune/record.h"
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
struct Contest {
  const Group* group = nullptr;
  std::vector<const Candidate*> shortlist;
  std::optional<Winner> winner;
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

std::optional<Winner> cached_winner(const Cache& cache, const std::string& key, const Contest& contest) {
  const std::optional<std::string> text = cache.get(key);
  if (!text) return std::nullopt;
  Winner winner;
  const char* const end = std::from_chars(text->data(), text->data() + text->size(), winner.us).ptr;
  winner.variant = text->substr(std::min<size_t>(end - text->data() + 1, text->size()));
  if (std::ranges::count(contest.shortlist, winner.variant, &Candidate::variant) == 0) return std::nullopt;
  return winner;
}

Winner judge(const Contest& contest, const std::vector<TrialResult>& results, const TuneOptions& options) {
  const std::string name = describe(*contest.group).name;
  std::optional<Winner> winner;
  for (size_t i = 0; i < results.size(); ++i) {
    const Candidate& candidate = *contest.shortlist[i];
    if (options.log)
      options.log(format("{} +{} | {} | estimated {:.2f} | timed {:.2f}", name,
                         contest.group->tasks.back().sides.size(), candidate.variant, candidate.estimated_us,
                         results[i].us));
    if (!results[i].correct && options.notice)
      options.notice(format("kernel '{}' gave a wrong result for {} and is not used; please report this",
                            candidate.variant, name));
    if (results[i].correct && (!winner || results[i].us < winner->us)) winner = {candidate.variant, results[i].us};
  }
  return winner.value_or(Winner());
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
  std::vector<std::pair<const std::string, Contest>*> open;
  for (auto& entry : contests) {
    entry.second.winner = cached_winner(options.timings, entry.first, entry.second);
    if (!entry.second.winner) open.push_back(&entry);
  }
  std::vector<std::optional<Trial>> trials(open.size());
  parallel_for(std::ssize(open), [&](int64_t i) { trials[i] = trial_of(open[i]->second, target); });
  std::vector<const Launch*> launches;
  for (const std::optional<Trial>& trial : trials) std::ranges::copy(trial->launches(), std::back_inserter(launches));
  kernels.try_to_compile(launches, options.progress);

  for (size_t i = 0; i < open.size(); ++i) {
    auto& [key, contest] = *open[i];
    if (drop_uncompiled(contest, *trials[i], kernels, options)) trials[i] = trial_of(contest, target);
    kernels.compile(trials[i]->launches());
    const std::vector<TrialResult> results =
        contest.shortlist.empty() ? std::vector<TrialResult>() : trials[i]->run(kernels, *options.device);
    contest.winner = judge(contest, results, options);
    if (!options.record_file.empty())
      record_timings(options.record_file, *contest.group, contest.uses, target, contest.shortlist, results);
    trials[i].reset();
    options.timings.put(key, format("{} {}", contest.winner->us, contest.winner->variant));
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
  info.variant = chosen->variant, info.method = chosen->method, info.two_four = chosen->two_four;
  info.tuned_us = winner.us;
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

  std::map<std::string, Contest> contests;
  std::vector<const Contest*> contest_of(groups.size());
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
      const std::string key = contest_key(groups[i], target, shortlist, machine);
      Contest& contest = contests.try_emplace(key, Contest{&groups[i], std::move(shortlist)}).first->second;
      ++contest.uses;
      contest_of[i] = &contest;
    }
    hold_trials(contests, target, kernels, options);
  }

  std::vector<Launch> launches(groups.size());
  parallel_for(std::ssize(groups), [&](int64_t i) {
    Winner winner = contest_of[i] ? *contest_of[i]->winner : Winner();
    if (!contest_of[i] && !candidates[i].empty()) winner.variant = candidates[i].front().variant;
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
