#include "kernels/host/attempts.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <deque>
#include <list>
#include <map>
#include <set>
#include <sstream>

#include "ir/sites.h"
#include "kernels/task/families.h"

namespace tenon::testing {
namespace {

/// Between them these take every branch on the architecture. Only the first can show a missing wait for dependencies.
constexpr const char* kArchitectures[] = {"sm_120", "sm_80", "sm_75"};
constexpr double kMostSeconds = 0.6;
/// Long enough for a kernel to go round its loops.
constexpr double kBestSeconds = 0.03;

struct GroupChoices {
  StepInfo info;
  /// For when another group is tested: the generic one, if it has one.
  std::optional<Candidate> plain;
  std::map<std::string, std::vector<Candidate>> by_kernel;
};

/// A case on one GPU, and its candidates.
struct Choices {
  Lowered lowered;
  /// Cases that differ only in the type of their products have one subject.
  std::string subject;
  std::vector<GroupChoices> of_group;
};

struct Option {
  HostAttempt attempt;
  std::set<size_t> goals;  ///< Hashes of their names.
  double seconds = 0;
};

std::string stem_of(std::string_view path) {
  path.remove_prefix(path.rfind('/') + 1);
  return std::string(path.substr(0, path.find('.')));
}

bool needs_hopper(std::string_view name, std::string_view text) {
  return name.ends_with("ptx_sm90.cuh") || std::ranges::any_of(device_files(), [&](const auto& file) {
           return text.find(format("#include \"{}\"", file.first)) != std::string::npos &&
                  needs_hopper(file.first, file.second);
         });
}

/// The header that a kernel's source includes first.
std::string header_of(const Candidate& candidate) {
  const std::string source = candidate.generate().source;
  const size_t start = source.find('"') + 1;
  return source.substr(start, source.find('"', start) - start);
}

double seconds_of(const StepInfo& info, const Candidate& candidate) {
  const bool on_tensor_cores =
      !candidate.generic && !candidate.family.ends_with("depthwise") && candidate.method != "fma";
  return info.bytes * 1e-7 + info.flops * (on_tensor_cores ? 2e-9 : 2e-8);
}

void add_choices(std::deque<Choices>& all, const Case& one, const std::string& subject) {
  // By the group's place in its case, and the method. Generating a kernel for every type and GPU would be slow.
  static std::map<std::tuple<std::string, size_t, size_t, std::string_view, std::string_view>, std::string> headers;
  const bool is_lidar =
      std::ranges::any_of(one.graph.nodes, [](const Node& node) { return is_sparse_primitive(node.op); });
  for (const char* arch : kArchitectures) {
    Choices& choices = all.emplace_back(Choices{{&one, target_for(arch, KernelSet::kBest)}, subject});
    Lowered& lowered = choices.lowered;
    lowered.schedule = make_schedule(one.graph, lowered.target);
    // Turing has no tensor cores for the other types.
    const bool suits_turing = one.name.ends_with("(float16)") || one.name.ends_with("int8)");
    if (one.name.starts_with("joined") && (lowered.target.has_bf16 || suits_turing))
      join_all(lowered.schedule, lowered.target);
    for (const Group& group : lowered.schedule.groups) {
      GroupChoices& of_group = choices.of_group.emplace_back(GroupChoices{describe(group)});
      for (Candidate& candidate : candidates_for(group, lowered.target)) {
        if (candidate.generic || !of_group.plain) of_group.plain = candidate;
        if (seconds_of(of_group.info, candidate) > kMostSeconds) continue;
        std::string& header = headers[{subject, lowered.schedule.groups.size(), choices.of_group.size(),
                                       candidate.family, candidate.method}];
        if (header.empty()) header = header_of(candidate);
        // The other kernels among a lidar's have quicker cases of their own.
        if (!is_lidar || header.starts_with("kernels/lidar/"))
          of_group.by_kernel[stem_of(header)].push_back(std::move(candidate));
      }
    }
  }
}

const std::deque<Choices>& all_choices() {
  static std::deque<Case> cases;
  static std::deque<Choices> all;
  if (!all.empty()) return all;
  const auto add = [](std::vector<Case> some, bool by_type) {
    for (Case& one : some) {
      const Case& kept = cases.emplace_back(std::move(one));
      add_choices(all, kept, by_type ? kept.name : kept.name.substr(0, kept.name.rfind(" (")));
    }
  };
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32}) add(product_cases(dtype), false);
  add(product_cases(DType::kF32, Precision::kFp32), false);
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32}) add(transformer_cases(dtype), false);
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32}) add(recurrent_cases(dtype), false);
  for (const DType dtype : {DType::kI8, DType::kU8, DType::kF8E4M3}) add(scaled_cases(dtype), false);
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kI8, DType::kU8, DType::kF8E4M3})
    add(two_four_cases(dtype), false);
  for (const auto& others : {other_cases, suppress_cases, neighbour_cases, run_cases, separable_cases})
    add(others(), true);
  add(halo_chain_cases(), false);
  for (const DType dtype : {DType::kI8, DType::kU8}) add(scaled_halo_chain_cases(dtype), false);
  add(pooled_stem_cases(), true);
  add(normed_depthwise_cases(), true);
  add(squeeze_cases(), true);
  add(cascade_cases(), true);
  add(chain_cases(), true);
  add(summed_softmax_cases(), true);
  add(mapped_cases(), true);
  add(scaled_separable_cases(), true);
  add(second_output_cases(), true);
  add(resample_cases(true), true);
  return all;
}

/// What running a candidate shows. A variant such as "halo 4x16x32 warps 4x1" is a series of choices, each a goal.
std::vector<std::string> goals_of(const Choices& choices, size_t group, const Candidate& candidate) {
  const std::string_view family = candidate.method;
  const Task& task = choices.lowered.schedule.groups[group].tasks.front();
  const DType operand = task.inputs.empty() ? task.output.dtype : task.inputs[0].dtype;
  std::vector<std::string> goals = {format("{} on {}", family, choices.subject),
                                    format("{} of {} in {} on {}", family, name_of(operand),
                                           choices.of_group[group].info.precision, choices.lowered.target.arch)};
  std::istringstream words(form_of(candidate.variant));
  for (std::string name, value; words >> name; value.clear()) {
    words >> value;
    goals.push_back(format("{} with {} {}", family, name, value));
  }
  return goals;
}

/// Adds the ways to run a case with `kernel` in each group that can have it.
void add_options(std::list<Option>& options, const Choices& choices, const std::string& kernel) {
  const std::vector<Group>& groups = choices.lowered.schedule.groups;
  const auto is_map = [](const Group& group) { return std::holds_alternative<Map>(group.tasks.front().op); };
  const bool only_maps = std::ranges::all_of(groups, is_map);
  std::vector<const std::vector<Candidate>*> own(groups.size());
  size_t most = 0;
  for (size_t i = 0; i < groups.size(); ++i)
    // The copies around another primitive are not what its case is about.
    if (choices.of_group[i].by_kernel.contains(kernel) && (only_maps || !is_map(groups[i])))
      most = std::max(most, (own[i] = &choices.of_group[i].by_kernel.at(kernel))->size());
  if (most == 0) return;
  HostAttempt plain = {&choices.lowered};
  for (const GroupChoices& of_group : choices.of_group) plain.candidates.push_back(*of_group.plain);
  for (size_t turn = 0; turn < most; ++turn) {
    Option option = {plain};
    for (size_t i = 0; i < groups.size(); ++i) {
      Candidate& candidate = option.attempt.candidates[i];
      if (own[i]) {
        candidate = (*own[i])[turn % own[i]->size()];
        for (const std::string& goal : goals_of(choices, i, candidate))
          option.goals.insert(std::hash<std::string>()(goal));
      }
      option.seconds += seconds_of(choices.of_group[i].info, candidate);
    }
    if (option.seconds <= 2 * kMostSeconds) options.push_back(std::move(option));
  }
}

}  // namespace

std::vector<std::string> portable_kernels() {
  std::vector<std::string> kernels;
  for (const auto& [name, text] : device_files()) {
    // No case can have these: a plugin's kernel is its author's, and the probes are the tuner's.
    if (name.starts_with("kernels/plugin/") || name.starts_with("kernels/probes/")) continue;
    if (text.find(format(" void {}(const P& ", stem_of(name))) != std::string::npos && !needs_hopper(name, text))
      kernels.push_back(stem_of(name));
  }
  return kernels;
}

std::vector<HostAttempt> attempts_with(const std::string& kernel) {
  std::list<Option> options;
  for (const Choices& choices : all_choices()) add_options(options, choices, kernel);
  std::vector<HostAttempt> attempts;
  const bool takes_all = std::getenv("TENON_TEST_ALL_CANDIDATES") != nullptr;
  while (!options.empty()) {
    const auto best = std::ranges::max_element(options, {}, [](const Option& one) {
      return std::pair(one.goals.size(), -std::abs(std::log(one.seconds / kBestSeconds)));
    });
    const Option taken = std::move(*best);
    options.erase(best);
    attempts.push_back(taken.attempt);
    for (Option& option : options)
      for (const size_t goal : taken.goals) option.goals.erase(goal);
    if (!takes_all) std::erase_if(options, [](const Option& one) { return one.goals.empty(); });
  }
  return attempts;
}

HostAttempt generic_attempt(const Lowered& lowered) {
  HostAttempt attempt = {&lowered};
  for (const Group& group : lowered.schedule.groups) {
    std::vector<Candidate> candidates = candidates_for(group, lowered.target);
    attempt.candidates.push_back(std::move(*std::ranges::find(candidates, true, &Candidate::generic)));
  }
  return attempt;
}

HostAttempt random_attempt(const Lowered& lowered, Dice& dice) {
  HostAttempt attempt = {&lowered};
  for (const Group& group : lowered.schedule.groups) {
    std::vector<Candidate> candidates = candidates_for(group, lowered.target);
    if (candidates.size() > 1) std::erase_if(candidates, [](const Candidate& one) { return one.generic; });
    attempt.candidates.push_back(std::move(candidates[dice.below(std::ssize(candidates))]));
  }
  return attempt;
}

}  // namespace tenon::testing
