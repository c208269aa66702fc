// A convolution, a pool or a chain of them, in a group with a map of its result that is no epilogue, because something
// else reads that result or because the map upsamples or subsamples it. The kernels are those of the other families,
// whose epilogue stores the map's result as a second output. A chain may go on from a result that is subsampled.
#include <algorithm>
#include <map>

#include "ir/upsampling.h"
#include "kernels/codegen/epilogue.h"
#include "kernels/task/entries.h"
#include "kernels/task/families.h"

namespace tenon {
namespace {

/// The map at its input's size, with an offset for each repeat of a pixel.
std::optional<SecondOutput> as_repeated_stores(SecondOutput second) {
  constexpr int64_t kMostRepeats = 16;
  Task& map = second.map;
  const Shape from = map.sides[second.side].shape;
  const std::optional<Upsampled> upsampled = before_upsampling(map.epilogue, second.side + 1, from, map.output.shape);
  if (!upsampled || upsampled->repeats[1] > 1) return std::nullopt;
  for (int axis = 0; axis < map.output.rank(); ++axis) {
    const int64_t count = upsampled->repeats[axis];
    if (count > kMostRepeats / std::ssize(second.offsets)) return std::nullopt;
    const std::vector<Dim> earlier = second.offsets;
    for (int64_t repeat = 1; repeat < count; ++repeat)
      for (const Dim& offset : earlier) second.offsets.push_back(offset + map.output.strides[axis] * repeat);
    map.output.strides[axis] = map.output.strides[axis] * count;
  }
  map.output.shape = from, map.epilogue = upsampled->value;
  return second;
}

/// Whether it is a constant with one value, or one for each channel.
bool is_of_channels(const View& side) {
  const Dim count = product(side.shape);
  return side.constant && (is_one(count) || (side.rank() > 1 && count == side.shape[1]));
}

/// The map at its input's size, with strides that are right for the positions that it keeps.
std::optional<SecondOutput> as_skipping_stores(SecondOutput second, const View& whole) {
  Task& map = second.map;
  const auto steps = subsampling_steps(map.sides[second.side], whole);
  const auto has_positions = [](const TapeStep& step) { return step.expr->kind == Expr::Kind::kIndex; };
  if (!steps || map.output.shape != map.sides[second.side].shape ||
      std::ranges::any_of(to_tape(map.epilogue), has_positions))
    return std::nullopt;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    Dim& stride = map.output.strides[axis];
    if (is_one(map.output.shape[axis])) stride = 0;
    if (!stride.is_multiple_of((*steps)[axis])) return std::nullopt;
    stride = floor_div(stride, Dim((*steps)[axis]));
  }
  map.output.shape = whole.shape, map.sides[second.side] = whole;
  second.steps = *steps;
  return second;
}

/// Of the map at `place` and the member before it.
std::optional<SecondOutput> second_output_of(const Group& group, size_t place) {
  const Task &host = group.tasks[place - 1], &map = group.tasks[place];
  const auto made = std::ranges::find_if_not(map.sides, is_of_channels);
  if (made == map.sides.end() || !std::all_of(made + 1, map.sides.end(), is_of_channels) || map.updated_side ||
      map.room != Dim(0) || map.output.rank() != host.output.rank() || !is_contiguous(map.output, std::vector{1}))
    return std::nullopt;
  const bool is_last = place + 1 == group.tasks.size();
  // What a later member reads from a member's buffer counts as made in the group, and nothing would wait for it.
  for (const Task& task : std::span(group.tasks).subspan(1))
    for (const View* view : views_read_by(task)) {
      const bool is_result = &task == &map || (&task > &map && view == task.inputs.data());
      if (!view->constant && !is_result &&
          (view->buffer == host.output.buffer || (!is_last && view->buffer == map.output.buffer)))
        return std::nullopt;
    }
  const SecondOutput second = {map, static_cast<int>(made - map.sides.begin()), {Dim(0)}, !group.stores(place - 1)};
  const auto fetches = [](const TapeStep& step) { return step.expr->kind == Expr::Kind::kFetch; };
  const bool is_elementwise = std::ranges::none_of(to_tape(map.epilogue), fetches) &&
                              std::ranges::count(elementwise_sides(map), second.side) > 0;
  if (!is_same_place(*made, host.output))
    return is_elementwise ? as_skipping_stores(second, host.output) : std::nullopt;
  if (!is_last) return std::nullopt;
  if (map.output.shape != host.output.shape) return as_repeated_stores(second);
  return is_elementwise ? std::optional(second) : std::nullopt;
}

/// The compiler has let these members share buffers with other tasks, which not every family allows.
bool is_allowed_its_buffers(const Group& group, std::string_view family) {
  return group.also_stored.empty() ||
         std::ranges::any_of(families(), [&](const Family& row) { return row.name == family && row.shares_buffer; });
}

}  // namespace

void add_second_output(const Group& group, const Target& target, Candidates& candidates) {
  const size_t last = group.tasks.size() - 1;
  const size_t place = std::holds_alternative<Map>(group.tasks[last].op) ? last : last - 1;
  std::optional<SecondOutput> second = second_output_of(group, place);
  if (!second || !group.stores(place)) return;
  const auto before = std::make_shared<Group>(group);
  before->tasks.erase(before->tasks.begin() + static_cast<ptrdiff_t>(place));
  // That place is now the last member's, which is stored anyway. In a chain that goes on, it was the map's.
  std::erase(before->also_stored, before->tasks.size() - 1);
  before->tasks[place - 1].second = std::make_shared<SecondOutput>(std::move(*second));

  // Each more lengthens the build.
  constexpr int kMostOfAMethod = 3;
  constexpr double kStoresUs = 0.2;
  std::map<std::string_view, int> offered;
  for (Candidate& candidate : candidates_for(*before, target)) {
    // A pool has no other kernel.
    if (candidate.generic && !std::holds_alternative<Pool>(before->tasks.back().op)) continue;
    const bool is_allowed =
        place < last ? candidate.family == "chain" : is_allowed_its_buffers(*before, candidate.family);
    if (!is_allowed || ++offered[candidate.method] > kMostOfAMethod) continue;
    candidate.estimated_us += kStoresUs + typical_bytes(group.tasks[place].output) / target.bytes_per_us;
    candidate.tiled.reset(), candidate.generic = false;
    candidate.generate = [before, generate = std::move(candidate.generate)] { return generate(); };
    candidates.push_back(std::move(candidate));
  }
}

}  // namespace tenon
