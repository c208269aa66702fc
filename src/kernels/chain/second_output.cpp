// A convolution, a pool or a chain of them, in a group with a map of its result that is no epilogue, because something
// else reads that result or because the map upsamples it. The kernels are those of the other families, whose epilogue
// stores the map's result as a second output.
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

std::optional<SecondOutput> second_output_of(const Group& group) {
  const size_t first = group.tasks.size() - 2;
  const Task &host = group.tasks[first], &map = group.tasks.back();
  const auto made = std::ranges::find_if_not(map.sides, is_of_channels);
  if (made == map.sides.end() || !std::all_of(made + 1, map.sides.end(), is_of_channels) ||
      !is_same_place(*made, host.output) || map.updated_side || map.room != Dim(0) ||
      map.output.rank() != host.output.rank() || !is_contiguous(map.output, std::vector{1}))
    return std::nullopt;
  // What a later member reads from a member's buffer counts as made in the group, and nothing would wait for it.
  for (const Task& task : std::span(group.tasks).subspan(1, first))
    for (const View* view : views_read_by(task))
      if (!view->constant && view->buffer == host.output.buffer) return std::nullopt;
  const SecondOutput second = {map, static_cast<int>(made - map.sides.begin()), {Dim(0)}, !group.stores(first)};
  if (map.output.shape != host.output.shape) return as_repeated_stores(second);
  const auto fetches = [](const TapeStep& step) { return step.expr->kind == Expr::Kind::kFetch; };
  const bool is_elementwise = std::ranges::none_of(to_tape(map.epilogue), fetches) &&
                              std::ranges::count(elementwise_sides(map), second.side) > 0;
  return is_elementwise ? std::optional(second) : std::nullopt;
}

/// The compiler has let these members share buffers with other tasks, which not every family allows.
bool is_allowed_its_buffers(const Group& group, std::string_view family) {
  return group.also_stored.empty() ||
         std::ranges::any_of(families(), [&](const Family& row) { return row.name == family && row.shares_buffer; });
}

}  // namespace

void add_second_output(const Group& group, const Target& target, Candidates& candidates) {
  std::optional<SecondOutput> second = second_output_of(group);
  if (!second) return;
  const auto before = std::make_shared<Group>(group);
  before->tasks.pop_back();
  std::erase(before->also_stored, before->tasks.size() - 1);
  before->tasks.back().second = std::make_shared<SecondOutput>(std::move(*second));

  // Each more lengthens the build.
  constexpr int kMostOfAMethod = 3;
  constexpr double kStoresUs = 0.2;
  std::map<std::string_view, int> offered;
  for (Candidate& candidate : candidates_for(*before, target)) {
    // A pool has no other kernel.
    if (candidate.generic && !std::holds_alternative<Pool>(before->tasks.back().op)) continue;
    if (!is_allowed_its_buffers(*before, candidate.family) || ++offered[candidate.method] > kMostOfAMethod) continue;
    candidate.estimated_us += kStoresUs + typical_bytes(group.tasks.back().output) / target.bytes_per_us;
    candidate.tiled.reset(), candidate.generic = false;
    candidate.generate = [before, generate = std::move(candidate.generate)] { return generate(); };
    candidates.push_back(std::move(candidate));
  }
}

}  // namespace tenon
