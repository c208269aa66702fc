#include "compiler/memory.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace tenon {
namespace {

// A step waits for all that are this far behind it in the schedule. That bounds the memory which branches hold side by
// side, and lets one word say which of the nearer steps come before it.
constexpr int kWindow = 16;

struct BufferUse {
  std::vector<int> writers;  ///< Ascending, as is the next.
  std::vector<int> users;
};

/// The steps before `second` and those from there to `end` read nothing of each other's, and the step at `end` joins
/// them. If both are longer than the window, it would keep them from running side by side, so each gets one of its own.
struct Strands {
  int second = 0;
  int end = 0;

  bool are_apart(int earlier, int step) const { return earlier < second && second <= step && step < end; }
};

Strands find_strands(const Schedule& schedule) {
  const int count = static_cast<int>(schedule.groups.size());
  std::vector<int> first_writer(schedule.buffers.size(), count), first_source(count, count);
  for (int i = 0; i < count; ++i) {
    const Group& group = schedule.groups[i];
    for (const View* view : group.inputs())
      if (!view->constant) first_source[i] = std::min(first_source[i], first_writer[view->buffer]);
    for (const View* view : group.outputs()) first_writer[view->buffer] = std::min(first_writer[view->buffer], i);
  }
  for (int second = kWindow; second < count; ++second) {
    int end = second;
    while (end < count && first_source[end] >= second) ++end;
    if (end == count) break;
    if (end - second >= kWindow) return {second, end};
  }
  return {};
}

class StepOrder {
 public:
  explicit StepOrder(const Strands& strands) : strands_(strands) {}

  /// Adds the next step, which must follow the steps in each of `sources`, and gives its direct dependencies.
  std::vector<int> add(const std::vector<const std::vector<int>*>& sources) {
    const int step = static_cast<int>(before_.size());
    uint64_t needed = ~uint64_t{0} << kWindow, implied = 0;
    for (const std::vector<int>* steps : sources)
      for (auto at = steps->rbegin(); at != steps->rend() && step - *at < kWindow; ++at)
        needed |= uint64_t{1} << (step - *at);
    std::vector<int> dependencies;
    for (int distance = 1; distance <= std::min(step, 2 * kWindow); ++distance) {
      if (strands_.are_apart(step - distance, step)) break;
      if (((needed & ~implied) >> distance & 1) == 0) continue;
      dependencies.insert(dependencies.begin(), step - distance);
      implied |= (before_[step - distance] | 1) << distance;
    }
    if (step >= strands_.end && (dependencies.empty() || dependencies.back() < strands_.end)) join(dependencies);
    before_.push_back(implied);
    return dependencies;
  }

  bool all_before(std::span<const int> earlier, int step) const {
    if (!earlier.empty() && strands_.are_apart(earlier.front(), step)) return false;
    for (auto at = earlier.rbegin(); at != earlier.rend() && step - *at < kWindow; ++at)
      if (*at >= step || (before_[step] >> (step - *at) & 1) == 0) return false;
    return true;
  }

 private:
  /// Has a step after the strands wait for the whole of the first, as waiting for the second does not imply that.
  void join(std::vector<int>& dependencies) const {
    std::erase_if(dependencies, [&](int earlier) { return earlier < strands_.second; });
    uint64_t implied = 0;
    for (int distance = 0; distance < std::min(strands_.second, kWindow); ++distance) {
      if ((implied >> distance & 1) != 0) continue;
      const int last = strands_.second - 1 - distance;
      dependencies.insert(dependencies.begin(), last);
      implied |= before_[last] << distance;
    }
  }

  Strands strands_;
  std::vector<uint64_t> before_;  ///< Bit d: the step d places earlier comes before this one.
};

/// A stretch of the arena, and the last buffer that lay there. Earlier ones came before that one, so they need no test.
struct ArenaPart {
  int64_t start;
  int64_t end;
  int tenant;
};

/// Takes the first stretch whose tenants have all left, growing the arena if that stretch is at its end.
template <class HasLeft>
int64_t occupy(std::vector<ArenaPart>& regions, int buffer, int64_t bytes, HasLeft has_left) {
  size_t first = 0, last = 0;
  int64_t start = 0;
  for (; last < regions.size() && regions[last].start < start + bytes; ++last)
    if (!has_left(regions[last].tenant)) first = last + 1, start = regions[last].end;
  if (last > first && regions[last - 1].end > start + bytes) regions[--last].start = start + bytes;
  regions.insert(regions.erase(regions.begin() + first, regions.begin() + last), {start, start + bytes, buffer});
  return start;
}

}  // namespace

MemoryPlan plan_memory(const Schedule& schedule) {
  MemoryPlan plan;
  std::vector<BufferUse> uses(schedule.buffers.size());
  StepOrder order(find_strands(schedule));
  for (int i = 0; i < std::ssize(schedule.groups); ++i) {
    const Group& group = schedule.groups[i];
    std::vector<const std::vector<int>*> sources;
    for (const View* view : group.inputs()) {
      if (view->constant) continue;
      sources.push_back(&uses[view->buffer].writers);
      uses[view->buffer].users.push_back(i);
    }
    plan.dependencies.push_back(order.add(sources));
    for (const View* view : group.outputs())
      uses[view->buffer].writers.push_back(i), uses[view->buffer].users.push_back(i);
  }

  for (const Buffer& buffer : schedule.buffers) plan.buffers.push_back({buffer.space, buffer.port});
  std::vector<ArenaPart> regions;
  for (int i = 0; i < std::ssize(schedule.groups); ++i)
    for (const View* output : schedule.groups[i].outputs()) {
      const int buffer = output->buffer;
      const std::vector<int>& writers = uses[buffer].writers;
      if (schedule.buffers[buffer].space != Address::Space::kArena || writers.front() != i) continue;
      const int64_t bytes = round_up(schedule.buffers[buffer].bytes, kBufferAlignment);
      const int64_t start = occupy(regions, buffer, bytes, [&](int tenant) {
        return std::ranges::all_of(writers, [&](int writer) { return order.all_before(uses[tenant].users, writer); });
      });
      plan.buffers[buffer].offset_bytes = start;
      plan.arena_bytes = std::max(plan.arena_bytes, checked_add(start, bytes));
    }
  return plan;
}

}  // namespace tenon
