#include "compiler/grouping.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <set>

namespace tenon {
namespace {

/// Who writes and who reads each buffer of a schedule of lone tasks, by their places in ascending order.
class ChainFinder {
 public:
  explicit ChainFinder(const Schedule& schedule)
      : schedule_(schedule), writers_(schedule.buffers.size()), readers_(schedule.buffers.size()) {
    for (size_t place = 0; place < schedule.groups.size(); ++place) {
      TENON_ASSERT(schedule.groups[place].is_lone());
      writers_[task_at(place).output.buffer].push_back(place);
      for (const View* view : views_read_by(task_at(place)))
        if (!view->constant) readers_[view->buffer].push_back(place);
    }
  }

  std::vector<Chain> matching(const Family& family) const {
    std::vector<Chain> chains;
    for (size_t last = 0; last < schedule_.groups.size(); ++last)
      if (const auto places = places_up_to(last, family))
        if (std::optional<Group> group = group_of(*places, family)) chains.push_back({*places, std::move(*group)});
    return chains;
  }

 private:
  const Task& task_at(size_t place) const { return schedule_.groups[place].tasks.front(); }

  /// The task before `place` that alone writes the view's buffer.
  std::optional<size_t> sole_writer(const View& view, size_t place) const {
    if (view.constant) return std::nullopt;
    const std::vector<size_t>& writers = writers_[view.buffer];
    return writers.size() == 1 && writers.front() < place ? std::optional(writers.front()) : std::nullopt;
  }

  /// The earlier task that makes one of this one's inputs.
  std::optional<size_t> feeder_of(size_t place, size_t input, const Family& family, bool may_join = false) const {
    const Task& task = task_at(place);
    if (std::holds_alternative<Map>(task.op)) {
      std::optional<size_t> latest;
      for (const View& side : task.sides) latest = std::max(latest, maker_of(side, place, family, false));
      return latest;
    }
    return input < task.inputs.size() ? maker_of(task.inputs[input], place, family, may_join) : std::nullopt;
  }

  std::optional<size_t> maker_of(const View& view, size_t place, const Family& family, bool may_join) const {
    if (!(family.shares_buffer || may_join) || view.constant) return sole_writer(view, place);
    std::optional<size_t> latest;
    for (const size_t writer : writers_[view.buffer]) {
      const View& made = task_at(writer).output;
      if (writer < place && (may_join || is_same_place(made, view) || subsampling_steps(view, made))) latest = writer;
    }
    return latest;
  }

  std::optional<std::vector<size_t>> places_up_to(size_t last, const Family& family) const {
    std::vector<size_t> places;
    const size_t tap = family.taps ? family.members.size() - 2 : SIZE_MAX;
    for (size_t member = family.members.size(); member-- > 0;) {
      if (member == tap) continue;
      const std::optional<size_t> place = places.empty() ? last
                                          : family.feeds.empty()
                                              ? feeder_of(places.front(), 0, family, family.joins && member == 0)
                                              : feeder_of(last, family.feeds[member], family);
      if (!place || !family.members[member](task_at(*place).op)) return std::nullopt;
      places.insert(places.begin(), *place);
    }
    if (!family.taps) return places;
    const size_t next = places[tap - 1] + 1;
    if (next == last || !family.members[tap](task_at(next).op)) return std::nullopt;
    places.insert(places.end() - 1, next);
    return places;
  }

  /// Nothing if a task between the members needs a result of theirs, which would come too late for it.
  std::optional<Group> group_of(const std::vector<size_t>& places, const Family& family) const {
    Group group = {.joins = family.joins && writers_[task_at(places.front()).output.buffer].size() > 1};
    for (const size_t place : places) {
      const int buffer = task_at(place).output.buffer;
      if (place != places.back()) {
        bool is_needed = schedule_.buffers[buffer].space != Address::Space::kArena;
        for (const size_t reader : readers_[buffer]) {
          if (reader < place || std::ranges::count(places, reader) > 0) continue;
          if (reader < places.back()) return std::nullopt;
          is_needed = true;
        }
        if (is_needed) group.also_stored.push_back(group.tasks.size());
      }
      group.tasks.push_back(task_at(place));
    }
    return group;
  }

  const Schedule& schedule_;
  std::vector<std::vector<size_t>> writers_;
  std::vector<std::vector<size_t>> readers_;
};

/// Whether no kernel of the group is worth compiling and timing beside its members' own.
bool is_hopeless(const Group& group, const Target& target) {
  constexpr double kHopelessRatio = 1.6;
  double apart_us = 0;
  for (const Task& task : group.tasks) apart_us += candidates_for({{task}}, target).front().estimated_us;
  return candidates_for(group, target).front().estimated_us > kHopelessRatio * apart_us;
}

}  // namespace

std::vector<Chain> chains_matching(const Schedule& schedule, const Family& family) {
  return ChainFinder(schedule).matching(family);
}

std::vector<Chain> possible_chains(const Schedule& schedule, const Target& target) {
  std::vector<Chain> chains;
  std::set<std::vector<size_t>> seen;
  for (const Family& family : families()) {
    if (family.members.size() == 1) continue;
    for (Chain& chain : chains_matching(schedule, family))
      if (seen.insert(chain.places).second && !candidates_for(chain.group, target).empty())
        chains.push_back(std::move(chain));
  }
  return chains;
}

double saving_us(std::span<const Chain> chains, std::span<const Launch> launches, size_t chain) {
  double saving = -launches.last(chains.size())[chain].expected_us;
  for (const size_t place : chains[chain].places) saving += launches[place].expected_us;
  return saving;
}

std::vector<size_t> quickest_launches(std::span<const Chain> chains, std::span<const Launch> launches) {
  constexpr size_t kAbsorbed = SIZE_MAX;
  const size_t count = launches.size() - chains.size();
  std::multimap<double, size_t, std::greater<>> by_saving;
  for (size_t i = 0; i < chains.size(); ++i) by_saving.emplace(saving_us(chains, launches, i), i);
  std::vector<size_t> chosen(count);
  std::iota(chosen.begin(), chosen.end(), 0);
  for (const auto& [saving, i] : by_saving) {
    const std::vector<size_t>& places = chains[i].places;
    if (saving <= 0 || std::ranges::any_of(places, [&](size_t place) { return chosen[place] != place; })) continue;
    for (const size_t place : places) chosen[place] = place == places.back() ? count + i : kAbsorbed;
  }
  std::erase(chosen, kAbsorbed);
  return chosen;
}

std::vector<Launch> take_quicker_chains(Schedule& schedule, std::span<Chain> chains, std::span<Launch> launches) {
  const size_t count = schedule.groups.size();
  std::vector<Group> groups;
  std::vector<Launch> kept;
  for (const size_t i : quickest_launches(chains, launches)) {
    groups.push_back(std::move(i < count ? schedule.groups[i] : chains[i - count].group));
    kept.push_back(std::move(launches[i]));
  }
  schedule.groups = std::move(groups);
  return kept;
}

std::vector<Launch> choose_groups(std::span<Schedule* const> schedules, const Target& target,
                                  const ChooseKernels& choose, const ReviseKernels& revise) {
  std::vector<Group> groups;
  std::vector<std::vector<Chain>> chains;
  for (const Schedule* schedule : schedules) {
    groups.insert(groups.end(), schedule->groups.begin(), schedule->groups.end());
    std::erase_if(chains.emplace_back(possible_chains(*schedule, target)),
                  [&](const Chain& chain) { return is_hopeless(chain.group, target); });
    for (const Chain& chain : chains.back()) groups.push_back(chain.group);
  }
  std::vector<Launch> all = choose(groups), kept;
  std::span<Launch> rest = all;
  for (size_t i = 0; i < schedules.size(); ++i) {
    const size_t count = schedules[i]->groups.size() + chains[i].size();
    if (i == 0 && revise) revise(chains[i], rest.first(count));
    std::ranges::move(take_quicker_chains(*schedules[i], chains[i], rest.first(count)), std::back_inserter(kept));
    rest = rest.subspan(count);
  }
  return kept;
}

}  // namespace tenon
