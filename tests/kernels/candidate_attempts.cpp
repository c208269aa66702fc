#include "kernels/candidate_attempts.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "kernels/random/networks.h"
#include "kernels/task/families.h"

namespace tenon::testing {

std::vector<Attempt> attempts_at(const std::vector<Case>& cases, const Target& target, size_t per_case,
                                 std::deque<Schedule>& schedules) {
  if (std::getenv("TENON_TEST_ALL_CANDIDATES")) per_case = SIZE_MAX;
  std::vector<Attempt> attempts;
  std::map<std::string, int> tries;
  for (size_t index = 0; index < cases.size(); ++index) {
    Schedule& schedule = schedules.emplace_back(make_schedule(cases[index].graph, target));
    if (cases[index].name.starts_with("joined")) join_all(schedule, target);
    if (cases[index].name.starts_with(kRandom)) {
      Dice dice(std::hash<std::string>()(cases[index].name));
      join_at_random(schedule, target, dice);
    }
    std::vector<std::vector<Candidate>> candidates;
    size_t most = 1;
    for (const Group& group : schedule.groups) {
      candidates.push_back(candidates_for(group, target));
      if (cases[index].name.starts_with("2:4") && group.tasks[0].inputs.size() >= 2) {
        std::erase_if(candidates.back(), [](const Candidate& one) { return !one.two_four; });
        TENON_ASSERT(!candidates.back().empty());
      }
      std::ranges::stable_sort(candidates.back(), {},
                               [&](const Candidate& one) { return tries[form_of(one.variant)]; });
      most = std::max(most, candidates.back().size());
    }
    for (size_t i = 0; i < std::min(most, per_case); ++i) {
      Attempt& attempt = attempts.emplace_back(Attempt{index, &schedule, {}, cases[index].name + " on " + target.arch});
      for (const std::vector<Candidate>& of_group : candidates) {
        const Candidate& candidate = of_group[i % of_group.size()];
        attempt.launches.push_back(candidate.generate());
        Launch& launch = attempt.launches.back();
        if (launch.hints.backwards)
          launch.step.arguments[*launch.hints.backwards] = Scalar{attempts.size() % 2 == 0 ? 1 : 0};
        attempt.variants += "; " + candidate.variant;
        ++tries[form_of(candidate.variant)];
      }
    }
  }
  return attempts;
}

KernelStore compile_all(const std::vector<Attempt>& attempts, const Target& target) {
  const char* const cache = std::getenv("TENON_CACHE_DIR");
  KernelStore kernels(Jit(device_headers(), Cache(cache ? cache : "")), target.arch);
  std::vector<const Launch*> launches;
  for (const Attempt& attempt : attempts)
    for (const Launch& launch : attempt.launches) launches.push_back(&launch);
  kernels.compile(launches);
  return kernels;
}

std::vector<Case> asked_of(std::vector<Case> cases) {
  if (const char* const asked = std::getenv("TENON_TEST_CASE"))
    std::erase_if(cases, [&](const Case& one) { return one.name.find(asked) == std::string::npos; });
  return cases;
}

std::vector<Case> every_nth(std::vector<Case> cases, size_t n, size_t first) {
  size_t index = 0;
  std::erase_if(cases, [&](const Case&) { return index++ % n != first; });
  return cases;
}

std::vector<Case> in_float16(std::vector<Case> cases) {
  std::erase_if(cases, [](const Case& one) { return !one.name.ends_with("(float16)"); });
  return cases;
}

}  // namespace tenon::testing
