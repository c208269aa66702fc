#pragma once

#include <vector>

#include "cpu/compute.h"

namespace tenon::cpu {

/// Neighbouring outputs for which one tap falls inside the input: output `output + i` reads input `input + i * step`.
/// Taps and positions are row-major, within one window or one channel.
struct TapRun {
  int64_t tap = 0;
  int64_t input = 0;
  int64_t output = 0;
  int64_t count = 0;
};

/// Where a window of any rank reads. Every channel shares the answer, so the loops over elements need no tests.
class WindowGeometry {
 public:
  WindowGeometry(const Window& window, const Call& call);

  /// Elements in one channel, or in one window.
  int64_t inputs() const { return inputs_; }
  int64_t outputs() const { return outputs_; }
  int64_t taps() const { return taps_; }
  int64_t step() const { return axes_.back().stride; }
  /// Whether each output reads just the input at its own position.
  bool is_pointwise() const;

  /// All the reads of `count` outputs. A run's `output` counts from `first`.
  std::vector<TapRun> runs(int64_t first, int64_t count) const;
  /// How many of an output's taps fall inside the input, or inside it and its padding.
  int64_t taps_inside(int64_t output, bool count_padding) const;

 private:
  struct Axis {
    int64_t input = 1, output = 1, size = 1, stride = 1, dilation = 1, pad_before = 0, pad_after = 0;
  };

  /// `run` holds the tap and the input over the axes before `axis`, and the whole part of the row.
  void add_runs(std::span<const int64_t> position, size_t axis, const TapRun& run, std::vector<TapRun>& runs) const;

  std::vector<Axis> axes_;  ///< At least one.
  int64_t inputs_ = 1, outputs_ = 1, taps_ = 1;
};

/// y[i] = update(y[i], x[i * step]), with the usual steps known to the vectoriser.
template <class T, class Update>
void update_run(T* __restrict y, const T* __restrict x, int64_t count, int64_t step, Update update) {
  if (step == 1) {
    for (int64_t i = 0; i < count; ++i) y[i] = update(y[i], x[i]);
  } else if (step == 2) {
    for (int64_t i = 0; i < count; ++i) y[i] = update(y[i], x[2 * i]);
  } else {
    for (int64_t i = 0; i < count; ++i) y[i] = update(y[i], x[i * step]);
  }
}

/// Some outputs of some planes. A plane is one channel of one image.
struct PlaneBlock {
  int64_t first_plane, end_plane;
  int64_t first_output, outputs;
  std::span<const TapRun> runs;
};

/// Calls `body` in parallel on blocks that cover every output: for windows that treat each channel alone.
void for_each_plane_block(const WindowGeometry& geometry, int64_t planes,
                          const std::function<void(const PlaneBlock&)>& body);

}  // namespace tenon::cpu
