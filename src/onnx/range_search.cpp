#include "onnx/range_search.h"

#include <algorithm>
#include <bit>

#include "base/size_faults.h"
#include "onnx/loose_ties.h"

namespace tenon::onnx {
namespace {

using Axis = SettledInput::Axis;
using Inputs = std::vector<SettledInput>;
using Names = std::set<std::string>;
using ImportWith = ImportByRules;

constexpr int64_t kLargestStep = 512;
/// A step of 32 takes about twenty trials for each axis, most of which fail early, and a limit about as many.
constexpr int kMaxTrials = 250;

template <class Visit>
void for_each_axis(Inputs& inputs, const Names& names, Visit visit) {
  for (SettledInput& input : inputs)
    for (Axis& axis : input.axes)
      if (names.contains(axis.name)) visit(axis);
}

/// A widened batch is left alone, because it has a check of its own.
Names ranged_names(const Inputs& inputs) {
  Names names, widened;
  for (const SettledInput& input : inputs)
    for (const Axis& axis : input.axes)
      if (axis.range.min != axis.range.max) (axis.widened_batch ? widened : names).insert(axis.name);
  std::erase_if(names, [&](const std::string& name) { return widened.contains(name); });
  return names;
}

Inputs pinned_at_typical(Inputs inputs, const Names& names) {
  for_each_axis(inputs, names, [](Axis& axis) { axis.range.min = axis.range.max = axis.range.typical; });
  return inputs;
}

/// The part of the axis that is reached in steps from its typical size.
Axis in_steps(Axis axis, int64_t step) {
  auto& [min, typical, max] = axis.range;
  min += (typical - min) % step;
  max -= (max - typical) % step;
  axis.step = step;
  return axis;
}

/// The axis from its typical size to `end`, which may lie on either side.
Axis reaching(Axis axis, int64_t end) {
  axis.range.min = std::min(end, axis.range.typical);
  axis.range.max = std::max(end, axis.range.typical);
  return axis;
}

int64_t count_sizes(const Axis& axis) { return (axis.range.max - axis.range.min) / axis.step + 1; }

/// Strides are nearly always powers of two. Any other, such as a patch of 14, is taken to divide the typical size.
bool is_likely_step(const Axis& axis, int64_t step) {
  return std::has_single_bit<uint64_t>(step) || axis.range.typical % step == 0;
}

std::optional<ImportedModel> try_import(const ImportWith& import, const Inputs& inputs, bool is_last_resort = false) {
  try {
    return import(inputs, is_last_resort);
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// What the model takes of an axis's range, if the axes of `group` are equal to it.
struct WorkingPart {
  Axis axis;
  Names group;
};

class Search {
 public:
  /// The sizes `tuned_for_most` end with their most as their typical one.
  /// With `prefers_ties`, sizes that could be equal are made so even where one of them works alone.
  Search(const Inputs& inputs, const ImportWith& import, Names tuned_for_most, bool prefers_ties)
      : asked_(inputs),
        inputs_(inputs),
        import_(import),
        tuned_for_most_(std::move(tuned_for_most)),
        prefers_ties_(prefers_ties),
        open_(ranged_names(inputs)) {}

  /// Settles one size at a time, with those still open held at their typical values.
  std::optional<ImportedModel> run() {
    for (size_t input = 0; input < inputs_.size(); ++input)
      for (size_t axis = 0; axis < inputs_[input].axes.size(); ++axis)
        if (open_.contains(inputs_[input].axes[axis].name) && !settle(input, axis)) return std::nullopt;
    std::optional<ImportedModel> imported = notices_.empty() && ties().empty() ? std::nullopt : attempt(inputs_);
    if (!imported) return imported;
    loosen(*imported);
    for (const auto& [name, group] : ties())
      notices_.push_back(
          tenon::format("this model needs the sizes {} to be equal in every run", join(group, " and ", quote)));
    imported->notices.insert(imported->notices.begin(), notices_.begin(), notices_.end());
    return imported;
  }

 private:
  /// The names that were asked for, by the name that they now share.
  std::map<std::string, Names> ties() const {
    std::map<std::string, Names> groups;
    for (size_t input = 0; input < inputs_.size(); ++input)
      for (size_t axis = 0; axis < inputs_[input].axes.size(); ++axis)
        groups[inputs_[input].axes[axis].name].insert(asked_[input].axes[axis].name);
    std::erase_if(groups, [](const auto& group) { return group.second.size() < 2; });
    return groups;
  }

  void loosen(ImportedModel& tied) {
    const Inputs loose = with_loose_ties(inputs_, asked_);
    if (ranged_names(loose) == ranged_names(inputs_)) return;
    std::optional<ImportedModel> imported = try_import(import_, loose, true);
    if (!imported || !is_worth_loosening(tied.graph, imported->graph)) return;
    tied = std::move(*imported);
    inputs_ = loose;
  }

  std::optional<ImportedModel> attempt(const Inputs& inputs) {
    return ++trials_ > kMaxTrials ? std::nullopt : try_import(import_, inputs);
  }

  Inputs with(const WorkingPart& part) const {
    Inputs changed = inputs_;
    for_each_axis(changed, part.group, [&](Axis& axis) { axis = part.axis; });
    return changed;
  }

  bool works(const Names& group, const Axis& axis) {
    Names others = open_;
    others.erase(axis.name);
    return attempt(pinned_at_typical(with({axis, group}), others)).has_value();
  }

  /// The axis and those of other inputs that have its range and its place, counted from the first axis or the last.
  Names with_partners(const SettledInput& owner, int64_t place, bool from_last) const {
    const Axis& axis = owner.axes[place];
    Names names = {axis.name};
    for (const SettledInput& input : inputs_) {
      const int64_t at = from_last ? place + std::ssize(input.axes) - std::ssize(owner.axes) : place;
      if (at < 0 || at >= std::ssize(input.axes)) continue;
      const Axis& other = input.axes[at];
      if (open_.contains(other.name) && other.range == axis.range) names.insert(other.name);
    }
    return names;
  }

  std::vector<Names> groups_of(const SettledInput& owner, size_t place) const {
    std::vector<Names> groups = {{owner.axes[place].name}};
    for (const bool from_last : {false, true})
      if (Names group = with_partners(owner, place, from_last); std::ranges::count(groups, group) == 0)
        groups.push_back(std::move(group));
    if (prefers_ties_) std::ranges::reverse(groups);
    return groups;
  }

  /// The furthest that the axis works from its typical size towards `end`, if that is past `known`. An import covers
  /// every size of a range, so what works is one stretch, whose end is found by halving.
  std::optional<int64_t> reach_past(const Names& group, const Axis& axis, int64_t known, int64_t end) {
    const int64_t typical = axis.range.typical, stride = end < typical ? -axis.step : axis.step;
    const auto works_for = [&](int64_t steps) { return works(group, reaching(axis, typical + steps * stride)); };
    int64_t good = (known - typical) / stride + 1, bad = (end - typical) / stride;
    if (good > bad || !works_for(good)) return std::nullopt;
    if (good == bad || works_for(bad)) return end;
    while (bad - good > 1) {
      const int64_t middle = good + (bad - good) / 2;
      (works_for(middle) ? good : bad) = middle;
    }
    return typical + good * stride;
  }

  /// What works of `whole`, unless it lies within `known`.
  std::optional<Axis> part_past(const Names& group, const Axis& whole, const DimRange& known) {
    const auto [min, typical, max] = whole.range;
    std::optional<int64_t> top = reach_past(group, whole, known.max, max);
    std::optional<int64_t> bottom = min < typical ? reach_past(group, whole, known.min, min) : std::nullopt;
    if (!top && !bottom) return std::nullopt;
    if (!top && known.max > typical) top = reach_past(group, whole, typical, max);
    if (!bottom && known.min < typical) bottom = reach_past(group, whole, typical, min);
    Axis part = whole;
    part.range = {bottom.value_or(typical), typical, top.value_or(typical)};
    // Each side may work alone where the two together do not.
    if (!top || !bottom || works(group, part)) return part;
    return reaching(whole, *top - typical < typical - *bottom ? *bottom : *top);
  }

  /// Takes the part with the most sizes, so that steps are chosen only where they reach more than limits do.
  bool settle(size_t input, size_t place) {
    const Axis asked = inputs_[input].axes[place];
    const std::vector<Names> groups = groups_of(inputs_[input], place);
    WorkingPart best = {reaching(asked, asked.range.typical)};
    const auto whole = std::ranges::find_if(groups, [&](const Names& group) { return works(group, asked); });
    if (whole != groups.end()) best = {asked, *whole};
    for (int64_t step = 1; step <= kLargestStep; ++step) {
      const Axis stepped = in_steps(asked, step);
      for (const Names& group : groups) {
        if (!is_likely_step(asked, step) || count_sizes(stepped) <= count_sizes(best.axis)) continue;
        const std::optional<Axis> part = part_past(group, stepped, best.axis.range);
        if (part && count_sizes(*part) > count_sizes(best.axis)) best = {*part, group};
      }
    }
    if (best.group.empty()) return false;
    if (tuned_for_most_.contains(asked.name)) best.axis.range.typical = best.axis.range.max;
    adopt(best, asked);
    return true;
  }

  void adopt(const WorkingPart& part, const Axis& asked) {
    inputs_ = with(part);
    for (const std::string& name : part.group) open_.erase(name);
    const auto [min, typical, max] = part.axis.range;
    const DimRange whole = in_steps(asked, part.axis.step).range;
    std::vector<std::string> limits;
    if (min > whole.min) limits.push_back(tenon::format("at least {}", min));
    if (max < whole.max) limits.push_back(tenon::format("at most {}", max));
    if (part.axis.step > 1) limits.push_back(tenon::format("taken in steps of {}", part.axis.step));
    if (limits.empty()) return;
    notices_.push_back(tenon::format("for this model's sizes to agree, {} is {}, over the range {}..{}..{}",
                                     quote(asked.name), join(limits, " and "), min, typical, max));
  }

  const Inputs asked_;
  Inputs inputs_;
  const ImportWith& import_;
  const Names tuned_for_most_;
  const bool prefers_ties_;
  Names open_;
  std::vector<std::string> notices_;
  int trials_ = 0;
};

/// Throws if a convolution's or a pool's input may be smaller than its window. The import takes that for an empty
/// result, which ONNX Runtime allows only of a pool. No range would keep a size from data large enough.
void require_room_for_windows(const Graph& graph) {
  std::set<int> of_inputs;
  for (const NamedValue& input : graph.inputs)
    for (const Dim& size : graph[input.value].shape)
      for (const int symbol : symbols_in(size)) of_inputs.insert(symbol);
  for (const tenon::Node& node : graph.nodes) {
    const bool is_pool = node.as<Pool>() != nullptr;
    if (!is_pool && node.as<Conv>() == nullptr) continue;
    const Shape &from = graph[node.inputs.front()].shape, &to = graph[node.output()].shape;
    for (size_t axis = 2; axis < to.size(); ++axis) {
      if (from[axis].min() < 1 || to[axis].min() > 0 || (is_pool && to[axis].is_constant())) continue;
      if (!std::ranges::includes(of_inputs, symbols_in(from[axis]))) continue;
      fail(ErrorCode::kInvalidArgument, "the input of {} is {}, which is too small for its window. Give larger inputs",
           node.origins.empty() ? "a convolution" : quote(node.origins.front()), to_string(from));
    }
  }
}

/// A size of 1 broadcasts, so beside it an axis works alone even where the two must be equal.
bool may_hide_a_tie(const Inputs& inputs) {
  const auto has_typical_one = [](const SettledInput& input) {
    return std::ranges::any_of(input.axes,
                               [](const Axis& axis) { return axis.range.typical == 1 && axis.range.max > 1; });
  };
  return std::ranges::count_if(inputs, has_typical_one) > 1;
}

/// A range of two numbers has its most as its typical size, and that may be the very end that the model does not take.
/// Gives the inputs with a lower one at which the model works, if there is such a range and such a size.
std::optional<Inputs> with_lower_typical(const Inputs& inputs, const Names& tuned_for_most, const ImportWith& import) {
  if (tuned_for_most.empty()) return std::nullopt;
  constexpr int kMostHalvings = 12;
  for (int halvings = 0; halvings <= kMostHalvings; ++halvings) {
    Inputs lower = inputs;
    bool is_least = true;
    for_each_axis(lower, tuned_for_most, [&](Axis& axis) {
      auto& [min, typical, max] = axis.range;
      typical = std::max(min, static_cast<int64_t>(std::bit_floor<uint64_t>(max - 1) >> halvings));
      is_least = is_least && typical == min;
    });
    if (try_import(import, pinned_at_typical(lower, ranged_names(inputs)))) return lower;
    if (is_least) break;
  }
  return std::nullopt;
}

/// Throws a fault that is not the ranges' doing, with the plain numbers of the typical sizes.
std::optional<ImportedModel> import_in_part(Inputs inputs, const ImportWith& import) {
  const Names ranged = ranged_names(inputs);
  Names tuned_for_most;
  try {
    import(pinned_at_typical(inputs, ranged), false);
  } catch (const Error&) {
    for_each_axis(inputs, ranged, [&](const Axis& axis) {
      if (axis.range.typical == axis.range.max) tuned_for_most.insert(axis.name);
    });
    const std::optional<Inputs> lower = with_lower_typical(inputs, tuned_for_most, import);
    std::optional<ImportedModel> imported = lower ? Search(*lower, import, tuned_for_most, false).run() : std::nullopt;
    if (!imported) throw;
    return imported;
  }
  std::optional<ImportedModel> imported = Search(inputs, import, {}, false).run();
  return imported || !may_hide_a_tie(inputs) ? imported : Search(inputs, import, {}, true).run();
}

}  // namespace

ImportedModel import_within_ranges(const Inputs& inputs, const ImportByRules& import) {
  const ImportWith strictly = [&](const Inputs& sized, bool is_last_resort) {
    ImportedModel imported = import(sized, is_last_resort);
    require_room_for_windows(imported.graph);
    return imported;
  };
  std::optional<ImportedModel> whole;
  try {
    whole = import(inputs, false);
    require_room_for_windows(whole->graph);
  } catch (const Error&) {
    if (ranged_names(inputs).empty()) throw;
    if (std::optional<ImportedModel> part = import_in_part(inputs, strictly)) whole = std::move(part);
    if (!whole) whole = try_import(import, inputs, true);
    if (!whole) throw;
  }
  return std::move(*whole);
}

}  // namespace tenon::onnx
