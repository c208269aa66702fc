#include "compiler/dataflow.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

namespace tenon {
namespace {

/// Keeps the work linear where an unrolled loop fills one concatenation.
constexpr size_t kMostWriters = 1024;

/// At the typical shape, a view lies within runs of `length` bytes that start a multiple of `pitch` from `start`.
struct Footprint {
  int64_t start = 0, length = 0, pitch = 0;
  int64_t low = 0, high = 0;
};

Footprint footprint_of(const View& view) {
  const int64_t element = size_of(view.dtype), start = view.offset.typical() * element;
  Footprint footprint = {start, element, 0, start, start + element};
  std::multimap<int64_t, int64_t> sizes_by_stride;
  for (int axis = 0; axis < view.rank(); ++axis)
    if (view.shape[axis].typical() > 1)
      sizes_by_stride.emplace(view.strides[axis].typical() * element, view.shape[axis].typical());
  for (const auto& [stride, size] : sizes_by_stride) {
    (stride < 0 ? footprint.low : footprint.high) += stride * (size - 1);
    if (stride == footprint.length)
      footprint.length *= size;
    else
      footprint.pitch = std::gcd(footprint.pitch, stride);
  }
  return footprint;
}

bool may_overlap(const Footprint& a, const Footprint& b) {
  if (a.high <= b.low || b.high <= a.low) return false;
  const int64_t pitch = std::gcd(a.pitch, b.pitch);
  if (pitch == 0) return true;
  const int64_t gap = ((b.start - a.start) % pitch + pitch) % pitch;
  return gap < a.length || pitch - gap < b.length;
}

class Recorder {
 public:
  Recorder(const ProgramSchedule& schedule, std::span<const MemoryPlan> memories, Program& program)
      : schedule_(schedule), memories_(memories), program_(program) {}

  void run() && {
    int step = 0;
    for (size_t part = 0; part < schedule_.parts.size(); ++part) {
      for (const Group& group : schedule_.parts[part].groups) {
        std::vector<TensorInfo>& tensors = program_.steps[step].info.tensors;
        tensors.push_back(tensor_of(part, group.tasks.back().output));
        for (const View* view : group.inputs())
          if (!view->constant) tensors.push_back(with_writers(tensor_of(part, *view), footprint_of(*view)));
        for (const View* view : group.outputs())
          writes_[tensor_of(part, *view).buffer].emplace_back(step, footprint_of(*view));
        ++step;
      }
    }
  }

 private:
  /// Its space, its part or else -1, and its number there. A part's own ports are the program's, or slots.
  using Identity = std::tuple<Address::Space, int, int>;

  Identity identity_of(size_t part, int number) const {
    const Buffer& buffer = schedule_.parts[part].buffers[number];
    if (buffer.space == Address::Space::kArena) return {buffer.space, static_cast<int>(part), number};
    if (schedule_.division.parts.empty()) return {buffer.space, -1, buffer.port};
    const Division::Part& ports = schedule_.division.parts[part];
    const Address& address = (buffer.space == Address::Space::kInput ? ports.inputs : ports.outputs)[buffer.port];
    return {address.space, -1, address.port};
  }

  TensorInfo tensor_of(size_t part, const View& view) {
    const auto [found, added] = numbers_.try_emplace(identity_of(part, view.buffer), std::ssize(program_.buffers));
    if (added)
      program_.buffers.push_back(
          {memories_[part].buffers[view.buffer], schedule_.parts[part].buffers[view.buffer].bytes});
    int64_t& bytes = program_.buffers[found->second].bytes;
    if (schedule_.parts[part].buffers[view.buffer].space != Address::Space::kArena)
      bytes = std::max(bytes, max_extent(view) * size_of(view.dtype));
    return {found->second, view.dtype, view.shape};
  }

  TensorInfo with_writers(TensorInfo tensor, const Footprint& footprint) {
    const std::span writes = writes_[tensor.buffer];
    for (const auto& [step, written] : writes.last(std::min(writes.size(), kMostWriters)))
      if (may_overlap(footprint, written)) tensor.writers.push_back(step);
    return tensor;
  }

  const ProgramSchedule& schedule_;
  std::span<const MemoryPlan> memories_;
  Program& program_;
  std::map<Identity, int> numbers_;
  std::map<int, std::vector<std::pair<int, Footprint>>> writes_;
};

}  // namespace

void record_dataflow(const ProgramSchedule& schedule, std::span<const MemoryPlan> memories, Program& program) {
  Recorder(schedule, memories, program).run();
}

}  // namespace tenon
