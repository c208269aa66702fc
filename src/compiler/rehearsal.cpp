#include "compiler/rehearsal.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <sstream>

#include "base/arithmetic.h"
#include "base/hash.h"
#include "base/parallel.h"
#include "kernels/gpus/spreading.h"
#include "kernels/task/families.h"
#include "tune/stage.h"

namespace tenon {
namespace {

/// A shorter run measures the host's rate of launches.
constexpr double kShortestRehearsedUs = 50;
/// They are packed and loaded once more.
constexpr double kMostRehearsedWeightBytes = 1e9;
/// For all timings together, and for one.
constexpr double kRehearsalMs = 1200, kWindowMs = 5;
/// The same where the GPU lowers its clock to stay within its power, which it is slow to do.
constexpr double kSustainedRehearsalMs = 3000, kSustainedWindowMs = 120;

/// Another launch for the groups of one contest.
struct Change {
  std::string name;
  std::vector<size_t> groups;
  std::function<Launch(size_t group)> launch;
  bool is_of_kernel = true;  ///< Otherwise it takes or leaves chains.
  double us = 0;             ///< Of all its groups together.
  double promise = 0;
};

/// Nothing if the step's blocks are spread already, or if they fill the GPU anyway.
std::optional<int> spread_bytes_of(const Step& step, const Target& target) {
  constexpr int kMostEach = 2, kLeastMore = 512;
  const Dim blocks = product(step.grid);
  if (!blocks.is_constant() || 4 * blocks.constant() < target.multiprocessors) return std::nullopt;
  const int64_t each = ceil_div(blocks.constant(), target.multiprocessors);
  const int bytes = spreading_bytes(step.shared_bytes, each, target);
  return each <= kMostEach && step.shared_bytes > 0 && bytes > step.shared_bytes + kLeastMore ? std::optional(bytes)
                                                                                              : std::nullopt;
}

/// The others take addresses or run a user's code, or their time follows their data.
bool takes_made_up_inputs(const Group& group) {
  return is_one_of<Map, Reduce, Pool, Conv, MatMul, Softmax, Norm, Attention, Recur, Scan, Sort, Scatter>(
      group.tasks.front().op);
}

class Rehearsal {
 public:
  Rehearsal(const ProgramSchedule& schedule, std::span<const Chain> chains, std::span<Launch> launches,
            const Target& target, KernelStore& kernels)
      : schedule_(schedule),
        lone_(schedule.parts.front().groups),
        chains_(chains),
        launches_(launches),
        target_(target),
        kernels_(kernels),
        linker_(target) {}

  bool is_worthwhile() const {
    double us = 0, weight_bytes = 0;
    for (const size_t i : quickest_launches(chains_, launches_)) {
      us += launches_[i].expected_us;
      for (const View* view : group_at(i).inputs()) weight_bytes += view->constant ? typical_bytes(*view) : 0;
    }
    return us >= kShortestRehearsedUs && weight_bytes <= kMostRehearsedWeightBytes &&
           std::ranges::all_of(lone_, takes_made_up_inputs);
  }

  /// The likeliest gains first.
  std::vector<Change> changes(std::span<const Standing> standings) const {
    const std::vector<size_t> running = quickest_launches(chains_, launches_);
    std::map<std::pair<std::string, bool>, std::vector<size_t>> contests;
    for (size_t i = 0; i < launches_.size(); ++i)
      if (!standings[i].contest.empty())
        contests[{standings[i].contest, std::ranges::count(running, i) > 0}].push_back(i);
    std::vector<Change> all;
    for (const auto& [contest, groups] : contests) {
      const bool runs = contest.second;
      const size_t first = groups.front();
      const double us = launches_[first].expected_us, total_us = us * static_cast<double>(groups.size());
      // `margin` is the share by which the trial was decided.
      const auto add = [&, groups = &groups](std::string name, double margin, bool is_of_kernel,
                                             std::function<Launch(size_t)> launch) {
        all.push_back(
            {std::move(name), *groups, std::move(launch), is_of_kernel, total_us, total_us / (0.1 + std::abs(margin))});
      };
      for (const TimedVariant& rival : runs ? standings[first].rivals : std::vector<TimedVariant>())
        add(rival.variant, rival.us / us - 1, true, [this, rival](size_t i) {
          Launch launch = launch_of(group_at(i), target_, rival);
          launch.expected_us = launches_[i].expected_us;  // So the chains stay as they are.
          return launch;
        });
      if (const std::optional<int> bytes = runs ? spread_bytes_of(launches_[first].step, target_) : std::nullopt)
        add("spread", 0.02, true, [this, bytes](size_t i) {
          Launch launch = launches_[i];
          launch.step.shared_bytes = *bytes;
          return launch;
        });
      if (first < lone_.size() || std::isinf(us)) continue;
      const double margin = saving_us(chains_, launches_, first - lone_.size()) / us;
      if (runs ? margin < 0.2 : margin > -0.25 && !is_within_running(first, running))
        add(runs ? "apart" : "as one", margin, false, [this, runs](size_t i) {
          Launch launch = launches_[i];
          launch.expected_us = runs ? INFINITY : -1e9;
          return launch;
        });
    }
    std::ranges::stable_sort(all, std::greater(), &Change::promise);
    return all;
  }

  void make(std::span<const Change> changes) {
    std::vector<std::vector<Launch>> changed = launches_for(changes);
    for (size_t i = 0; i < changes.size(); ++i) swap(changes[i], changed[i]);
  }

  /// Makes the changes that pay, and gives their numbers.
  std::vector<size_t> try_out(std::span<const Change> changes, const TuneOptions& options) {
    compile_launches(launches_, kernels_, options.progress);
    std::vector<std::vector<Launch>> changed = launches_for(changes);
    std::vector<Program> programs = {link(std::string(kNetworkProgram))};
    for (size_t i = 0; i < changes.size(); ++i) {
      swap(changes[i], changed[i]);
      programs.push_back(link(std::to_string(i)));
      swap(changes[i], changed[i]);
    }
    const size_t parts = linker_.parts();
    const Stage stage(Linker(linker_).finish(programs), *options.device);
    auto best = std::make_unique<Stage::Act>(stage, std::move(programs.front()));

    const double fresh_us = best->time_us(kWindowMs);
    double best_us = best->time_us(fresh_us > 500 ? 3 * kSustainedWindowMs : kWindowMs);
    const bool is_throttled = best_us > 1.02 * fresh_us;
    const double window_ms = std::max(is_throttled ? kSustainedWindowMs : kWindowMs, 8 * best_us / 1000);
    double left_ms = is_throttled ? kSustainedRehearsalMs : kRehearsalMs;
    std::vector<size_t> made;
    for (size_t i = 0; i < changes.size() && left_ms > 2 * window_ms; ++i) {
      // The clock of such a GPU wavers by more than a small part of the run could gain.
      if (is_throttled && changes[i].us < 0.06 * best_us) continue;
      if (changes[i].is_of_kernel &&
          std::ranges::count(quickest_launches(chains_, launches_), changes[i].groups.front()) == 0)
        continue;
      swap(changes[i], changed[i]);
      Program program = link("");
      // Together with earlier ones, a change may call for a kernel that no program had.
      if (linker_.parts() != parts || program.arena_bytes > stage.arena_bytes()) {
        swap(changes[i], changed[i]);
        break;
      }
      auto other = std::make_unique<Stage::Act>(stage, std::move(program));
      // The clock drifts, so a gain must stand between two timings of the best so far, and again after them.
      const auto timed = [&](Stage::Act& act) { return left_ms -= window_ms, act.time_us(window_ms); };
      const auto gains = [&](double us) { return us < 0.999 * best_us; };
      double us = timed(*other);
      const bool pays = gains(us) && (best_us = timed(*best), gains(us)) && gains(us = timed(*other));
      if (options.log)
        options.log(format("{} x{} | {} | the network takes {:.2f} for {:.2f}{}",
                           describe(group_at(changes[i].groups.front())).name, changes[i].groups.size(),
                           changes[i].name, us, best_us, pays ? " | kept" : ""));
      if (pays)
        best = std::move(other), best_us = us, made.push_back(i);
      else
        swap(changes[i], changed[i]);
    }
    return made;
  }

 private:
  const Group& group_at(size_t i) const { return i < lone_.size() ? lone_[i] : chains_[i - lone_.size()].group; }

  /// Compiled, by change and by group.
  std::vector<std::vector<Launch>> launches_for(std::span<const Change> changes) {
    std::vector<std::vector<Launch>> all(changes.size());
    parallel_for(std::ssize(changes), [&](int64_t change) {
      for (const size_t i : changes[change].groups) all[change].push_back(changes[change].launch(i));
    });
    std::vector<const Launch*> each;
    for (const std::vector<Launch>& some : all)
      for (const Launch& launch : some) each.push_back(&launch);
    kernels_.compile(each);
    return all;
  }

  /// Exchanges the groups' launches with those of the change, so a second call undoes it.
  void swap(const Change& change, std::span<Launch> changed) {
    for (size_t i = 0; i < changed.size(); ++i) std::swap(launches_[change.groups[i]], changed[i]);
  }

  bool is_within_running(size_t chain, std::span<const size_t> running) const {
    return std::ranges::any_of(running, [&](size_t i) {
      return i >= lone_.size() &&
             std::ranges::includes(chains_[i - lone_.size()].places, chains_[chain - lone_.size()].places);
    });
  }

  /// Each constant is packed once, for this and for the engine.
  void pack_once(std::span<const size_t> running) {
    std::vector<std::pair<Tensor*, PackedConstant>> open;
    for (const size_t i : running)
      for (PackedConstant& constant : launches_[i].constants) {
        std::shared_ptr<Tensor>& packed = packed_[{i, constant.key}];
        if (!packed) open.emplace_back((packed = std::make_shared<Tensor>()).get(), constant);
        constant.pack = [packed] { return *packed; };
      }
    parallel_for(std::ssize(open), [&](int64_t i) { *open[i].first = open[i].second.pack(); });
  }

  Program link(std::string name) {
    const std::vector<size_t> running = quickest_launches(chains_, launches_);
    pack_once(running);
    ProgramSchedule schedule = {
        schedule_.signature, {}, {{schedule_.parts.front().buffers}}, schedule_.updated_inputs, schedule_.caches};
    std::vector<Launch> chosen;
    for (const size_t i : running) schedule.parts.front().groups.push_back(group_at(i)), chosen.push_back(launches_[i]);
    return link_program(
        std::move(name), schedule, chosen, [&](const Launch& launch) { return kernels_[launch].image; }, linker_);
  }

  const ProgramSchedule& schedule_;
  std::span<const Group> lone_;
  std::span<const Chain> chains_;
  std::span<Launch> launches_;
  const Target& target_;
  KernelStore& kernels_;
  Linker linker_;
  std::map<std::pair<size_t, std::string>, std::shared_ptr<Tensor>> packed_;
};

}  // namespace

void rehearse(const ProgramSchedule& schedule, std::span<const Chain> chains, std::span<const Standing> standings,
              std::span<Launch> launches, const Target& target, KernelStore& kernels, const TuneOptions& options) {
  constexpr size_t kMostChanges = 96;
  if (!schedule.division.script.empty()) return;
  Rehearsal rehearsal(schedule, chains, launches, target, kernels);
  if (!rehearsal.is_worthwhile()) return;
  std::vector<Change> changes = rehearsal.changes(standings);
  changes.resize(std::min(changes.size(), kMostChanges));
  if (changes.empty()) return;

  std::string subject =
      join(standings.first(launches.size()), " ", [](const Standing& standing) { return standing.contest; });
  for (const Change& change : changes)
    subject += format("\n{} {} {}", join(change.groups, ","), change.name, change.us);
  const std::string key = content_key(subject);
  if (const std::optional<std::string> known = options.timings.get(key)) {
    std::istringstream numbers(*known);
    std::vector<Change> made;
    for (size_t i = 0; numbers >> i && i < changes.size();) made.push_back(changes[i]);
    rehearsal.make(made);
  } else {
    try {
      options.timings.put(key, join(rehearsal.try_out(changes, options), " "));
    } catch (const Error& error) {
      // The engine may still fit once this process has ended.
      if (error.code() != ErrorCode::kOutOfMemory) throw;
    }
  }
}

}  // namespace tenon
