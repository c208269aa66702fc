#include "cpu/window.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/parallel.h"

namespace tenon::cpu {
namespace {

struct Interval {
  int64_t begin, end;
};

/// The i below `count` for which low <= start + i * step < high.
Interval steps_inside(int64_t start, int64_t step, int64_t count, int64_t low, int64_t high) {
  const auto first_reaching = [&](int64_t bound) {
    return std::min(count, ceil_div(std::max<int64_t>(bound - start, 0), step));
  };
  return {first_reaching(low), first_reaching(std::max(low, high))};
}

}  // namespace

WindowGeometry::WindowGeometry(const Window& window, const Call& call) {
  for (size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    axes_.push_back({call.inputs[0].shape()[i + 2], call.shape[i + 2], axis.size, axis.stride, axis.dilation,
                     axis.pad_before.evaluate(call.symbol_values), axis.pad_after.evaluate(call.symbol_values)});
    inputs_ = checked_multiply(inputs_, axes_.back().input);
    outputs_ *= axes_.back().output;
    taps_ *= axis.size;
  }
  if (axes_.empty()) axes_.emplace_back();
}

bool WindowGeometry::is_pointwise() const {
  return std::all_of(axes_.begin(), axes_.end(), [](const Axis& axis) {
    return axis.size == 1 && axis.stride == 1 && axis.pad_before == 0 && axis.input == axis.output;
  });
}

void WindowGeometry::add_runs(std::span<const int64_t> position, size_t axis, const TapRun& run,
                              std::vector<TapRun>& runs) const {
  const Axis& along = axes_[axis];
  const bool is_row = axis + 1 == axes_.size();
  const int64_t origin = position[axis] * along.stride - along.pad_before;
  const int64_t reach = is_row ? (run.count - 1) * along.stride : 0;
  const Interval taps = steps_inside(origin, along.dilation, along.size, -reach, along.input);
  for (int64_t t = taps.begin; t < taps.end; ++t) {
    const int64_t start = origin + t * along.dilation;
    const int64_t tap = run.tap * along.size + t, input = run.input * along.input + start;
    if (!is_row) {
      add_runs(position, axis + 1, {tap, input, run.output, run.count}, runs);
    } else if (const auto [begin, end] = steps_inside(start, along.stride, run.count, 0, along.input); begin < end) {
      runs.push_back({tap, input + begin * along.stride, run.output + begin, end - begin});
    }
  }
}

std::vector<TapRun> WindowGeometry::runs(int64_t first, int64_t count) const {
  std::vector<TapRun> runs;
  std::vector<int64_t> position(axes_.size());
  for (int64_t done = 0; done < count;) {
    int64_t rest = first + done;
    for (size_t axis = axes_.size(); axis-- > 0; rest /= axes_[axis].output) position[axis] = rest % axes_[axis].output;
    const int64_t length = std::min(count - done, axes_.back().output - position.back());
    add_runs(position, 0, {.output = done, .count = length}, runs);
    done += length;
  }
  return runs;
}

int64_t WindowGeometry::taps_inside(int64_t output, bool count_padding) const {
  int64_t taps = 1;
  for (auto axis = axes_.rbegin(); axis != axes_.rend(); ++axis) {
    const int64_t origin = output % axis->output * axis->stride - axis->pad_before;
    const int64_t low = count_padding ? -axis->pad_before : 0,
                  high = axis->input + (count_padding ? axis->pad_after : 0);
    const Interval inside = steps_inside(origin, axis->dilation, axis->size, low, high);
    taps *= inside.end - inside.begin;
    output /= axis->output;
  }
  return taps;
}

void for_each_plane_block(const WindowGeometry& geometry, int64_t planes,
                          const std::function<void(const PlaneBlock&)>& body) {
  // Bounds the list of runs, whose length is at most the reads of a block.
  constexpr int64_t kReadsPerBlock = 65536;
  const int64_t block = ceil_div(kReadsPerBlock, geometry.taps());
  parallel_for(ceil_div(geometry.outputs(), block), [&](int64_t index) {
    const int64_t first = index * block, count = std::min(block, geometry.outputs() - first);
    const std::vector<TapRun> runs = geometry.runs(first, count);
    parallel_pieces(planes, count * geometry.taps(), [&](int64_t first_plane, int64_t length) {
      body({first_plane, first_plane + length, first, count, runs});
    });
  });
}

}  // namespace tenon::cpu
