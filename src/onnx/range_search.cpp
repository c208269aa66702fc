#include "onnx/range_search.h"

#include <algorithm>
#include <bit>

namespace tenon::onnx {
namespace {

using Axis = SettledInput::Axis;
using Inputs = std::vector<SettledInput>;
using Names = std::set<std::string>;

constexpr int64_t kLargestStep = 512;
/// A step of 32 takes about ten trials for each axis.
constexpr int kMaxTrials = 100;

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

/// Strides are nearly always powers of two. Any other, such as a patch of 14, is taken to divide the typical size.
bool is_likely_step(const Axis& axis, int64_t step) {
  const DimRange range = in_steps(axis, step).range;
  return range.min != range.max && (std::has_single_bit<uint64_t>(step) || range.typical % step == 0);
}

class Search {
 public:
  Search(const Inputs& inputs, const ImportWith& import)
      : inputs_(inputs), import_(import), ranged_(ranged_names(inputs)), open_(ranged_) {}

  /// Settles one size at a time, with the others held at their typical values.
  std::optional<ImportedModel> run() {
    for (size_t input = 0; input < inputs_.size(); ++input)
      for (size_t axis = 0; axis < inputs_[input].axes.size(); ++axis)
        if (open_.contains(inputs_[input].axes[axis].name) && !settle(input, axis)) return std::nullopt;
    std::optional<ImportedModel> imported = notices_.empty() ? std::nullopt : attempt(inputs_);
    if (imported) imported->notices.insert(imported->notices.begin(), notices_.begin(), notices_.end());
    return imported;
  }

 private:
  std::optional<ImportedModel> attempt(const Inputs& inputs) {
    if (++trials_ > kMaxTrials) return std::nullopt;
    try {
      return import_(inputs);
    } catch (const Error&) {
      return std::nullopt;
    }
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

  bool settle(size_t input, size_t place) {
    const Axis axis = inputs_[input].axes[place];
    std::vector<Names> groups = {{axis.name}};
    for (const bool from_last : {false, true})
      if (Names group = with_partners(inputs_[input], place, from_last); std::ranges::count(groups, group) == 0)
        groups.push_back(std::move(group));
    for (int64_t step = 1; step <= kLargestStep; ++step)
      for (const Names& group : groups)
        if (is_likely_step(axis, step) && adopt(group, in_steps(axis, step))) return true;
    return false;
  }

  /// Replaces the group's axes, if the model works that way.
  bool adopt(const Names& group, const Axis& replacement) {
    Inputs changed = inputs_;
    for_each_axis(changed, group, [&](Axis& axis) { axis = replacement; });
    Names others = ranged_;
    others.erase(replacement.name);
    if (!attempt(pinned_at_typical(changed, others))) return false;
    inputs_ = std::move(changed);
    for (const std::string& name : group) open_.erase(name);
    if (group.size() > 1)
      notices_.push_back(
          tenon::format("this model needs the sizes {} to be equal in every run", join(group, " and ", quote)));
    if (replacement.step > 1)
      notices_.push_back(
          tenon::format("for this model's sizes to agree, {} is taken in steps of {}, over the range {}..{}..{}",
                        quote(replacement.name), replacement.step, replacement.range.min, replacement.range.typical,
                        replacement.range.max));
    return true;
  }

  Inputs inputs_;
  const ImportWith& import_;
  const Names ranged_;
  Names open_;
  std::vector<std::string> notices_;
  int trials_ = 0;
};

}  // namespace

ImportedModel import_within_ranges(const Inputs& inputs, const ImportWith& import) {
  try {
    return import(inputs);
  } catch (const Error&) {
    const Names ranged = ranged_names(inputs);
    if (ranged.empty()) throw;
    // A fault at the typical sizes is not the ranges' doing, and its message has plain numbers.
    import(pinned_at_typical(inputs, ranged));
    if (std::optional<ImportedModel> imported = Search(inputs, import).run()) return std::move(*imported);
    throw;
  }
}

}  // namespace tenon::onnx
