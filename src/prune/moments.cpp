#include "prune/moments.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/parallel.h"

namespace tenon::pruning {
namespace {

using Integers = std::vector<int64_t>;

/// With this many rows for each weight of an output, more add little.
constexpr int64_t kRowsPerUnknown = 16;
/// Rows are cheap for a shallow layer, unless it has many groups.
constexpr int64_t kLeastRows = 32768, kLeastRowsInGroups = 4096;
constexpr int64_t kRowsAtOnce = 512;

/// One spatial axis of a convolution.
struct WindowAxis {
  int64_t input, output, taps, stride, dilation, padding;
};

std::vector<WindowAxis> window_of(const edit::Node& node, const Tensor& input, const Tensor& output,
                                  std::span<const int64_t> filters) {
  const size_t rank = input.rank() - 2;
  const Integers strides = node.get("strides", Integers(rank, 1)), dilations = node.get("dilations", Integers(rank, 1)),
                 pads = node.get("pads", Integers(rank, 0));
  const std::string mode = node.get<std::string>("auto_pad", "NOTSET");
  std::vector<WindowAxis> axes;
  for (size_t i = 0; i < rank; ++i) {
    WindowAxis axis{input.shape()[2 + i], output.shape()[2 + i], filters[2 + i],
                    strides.at(i),        dilations.at(i),       pads.at(i)};
    const int64_t total =
        std::max<int64_t>((axis.output - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1 - axis.input, 0);
    if (mode == "SAME_UPPER") axis.padding = total / 2;
    if (mode == "SAME_LOWER") axis.padding = total - total / 2;
    if (mode == "VALID") axis.padding = 0;
    axes.push_back(axis);
  }
  return axes;
}

/// The place in one input channel that a tap of an output position reads, or -1 in the padding.
int64_t source_of(const std::vector<WindowAxis>& axes, int64_t position, int64_t tap) {
  int64_t place = 0, step = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    const int64_t at = position % axis->output * axis->stride + tap % axis->taps * axis->dilation - axis->padding;
    if (at < 0 || at >= axis->input) return -1;
    place += at * step;
    step *= axis->input;
    position /= axis->output;
    tap /= axis->taps;
  }
  return place;
}

}  // namespace

MomentCollector::MomentCollector(const Layer& layer, size_t sample_count)
    : layer_(layer),
      rows_per_sample_(
          ceil_div(std::max(kRowsPerUnknown * layer.depth(), layer.groups == 1 ? kLeastRows : kLeastRowsInGroups),
                   static_cast<int64_t>(sample_count))),
      random_(layer.node + 1),
      moments_(layer.groups, {layer.depth(), layer.outputs}),
      pending_(layer.groups, {kRowsAtOnce, layer.depth() + layer.outputs}) {}

/// One from each of as many equal stretches.
std::vector<int64_t> MomentCollector::choose(int64_t positions) {
  const int64_t count = std::min(positions, rows_per_sample_);
  Integers chosen;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = i * positions / count, end = (i + 1) * positions / count;
    chosen.push_back(first + static_cast<int64_t>(random_()) % (end - first));
  }
  return chosen;
}

void MomentCollector::add_convolution(const Tensor& input, const Tensor& wanted, const edit::Node& node,
                                      std::span<const int64_t> filters) {
  const std::vector<WindowAxis> axes = window_of(node, input, wanted, filters);
  const int64_t input_area = element_count(std::span(input.shape()).subspan(2));
  const int64_t output_area = element_count(std::span(wanted.shape()).subspan(2));
  for (const int64_t chosen : choose(wanted.shape()[0] * output_area)) {
    const int64_t image = chosen / output_area, position = chosen % output_area;
    const float* x = input.elements<float>().data() + image * input.shape()[1] * input_area;
    const float* y = wanted.elements<float>().data() + image * wanted.shape()[1] * output_area + position;
    for (int64_t tap = 0; tap < layer_.taps; ++tap) {
      const int64_t place = source_of(axes, position, tap);
      for (int64_t group = 0; group < layer_.groups; ++group) {
        float* row = pending_[group][pending_rows_] + tap * layer_.inputs;
        for (int64_t i = 0; i < layer_.inputs; ++i)
          row[i] = place < 0 ? 0 : x[(group * layer_.inputs + i) * input_area + place];
      }
    }
    for (int64_t group = 0; group < layer_.groups; ++group)
      for (int64_t i = 0; i < layer_.outputs; ++i)
        pending_[group][pending_rows_][layer_.depth() + i] = y[(group * layer_.outputs + i) * output_area];
    end_row();
  }
}

void MomentCollector::add_product(const Tensor& input, const Tensor& wanted) {
  for (const int64_t chosen : choose(input.count() / layer_.inputs)) {
    float* row = pending_[0][pending_rows_];
    std::copy_n(&input.elements<float>()[chosen * layer_.inputs], layer_.inputs, row);
    std::copy_n(&wanted.elements<float>()[chosen * layer_.outputs], layer_.outputs, row + layer_.inputs);
    end_row();
  }
}

void MomentCollector::end_row() {
  if (++pending_rows_ == kRowsAtOnce) flush();
}

void MomentCollector::flush() {
  if (pending_rows_ > 0)
    parallel_for(layer_.groups, [&](int64_t group) { moments_[group].add(pending_[group], pending_rows_); });
  pending_rows_ = 0;
}

std::vector<Moments> MomentCollector::finish() && {
  flush();
  return std::move(moments_);
}

}  // namespace tenon::pruning
