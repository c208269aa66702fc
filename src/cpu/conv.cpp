#include <algorithm>

#include "base/arithmetic.h"
#include "base/parallel.h"
#include "cpu/gemm.h"
#include "cpu/window.h"

namespace tenon::cpu {
namespace {

template <class T>
class Convolution {
 public:
  Convolution(const Conv& op, const Call& call, const Tensor& x, const Tensor& weights, const Tensor& bias, Tensor& y)
      : geometry_(op.window, call),
        type_(y.dtype()),
        images_(call.shape[0]),
        groups_(op.groups),
        channels_(weights.shape()[1]),
        filters_(weights.shape()[0] / op.groups),
        x_(x.elements<T>().data()),
        weights_(weights.elements<T>().data()),
        bias_(bias.elements<T>().data()),
        y_(y.elements<T>().data()) {}

  void run() const {
    // Past this many filters per channel, a matrix product is worth unfolding the input for.
    constexpr int64_t kMostDirectFilters = 4;
    if (channels_ == 1 && filters_ <= kMostDirectFilters) {
      for_each_plane_block(geometry_, images_ * groups_ * filters_, [&](const PlaneBlock& block) { depthwise(block); });
      return;
    }
    constexpr int64_t kWidestTile = 400;
    const Tiling tiling(images_ * groups_, filters_, geometry_.outputs(), kWidestTile);
    parallel_for(tiling.count(), [&](int64_t index) { multiply(tiling.tile(index)); });
  }

 private:
  void depthwise(const PlaneBlock& block) const {
    for (int64_t plane = block.first_plane; plane < block.end_plane; ++plane) {
      const int64_t filter = plane % (groups_ * filters_);
      const T* from = x_ + plane / filters_ * geometry_.inputs();
      T* to = y_ + plane * geometry_.outputs() + block.first_output;
      std::fill_n(to, block.outputs, bias_[filter]);
      for (const TapRun& run : block.runs) {
        const T weight = weights_[filter * geometry_.taps() + run.tap];
        update_run(to + run.output, from + run.input, run.count, geometry_.step(),
                   [weight](T sum, T element) { return sum + weight * element; });
      }
    }
  }

  /// A tile's rows are filters of one group, and its columns are output positions of one image.
  void multiply(const Tiling::Tile& tile) const {
    const int64_t taps = geometry_.taps(), inputs = geometry_.inputs(), outputs = geometry_.outputs();
    const int64_t filter = tile.product % groups_ * filters_ + tile.row, depth = channels_ * taps;
    const T* x = x_ + tile.product * channels_ * inputs;
    const T* weights = weights_ + filter * depth;
    T* y = y_ + (tile.product * filters_ + tile.row) * outputs + tile.column;
    for (int64_t row = 0; row < tile.rows; ++row) std::fill_n(y + row * outputs, tile.columns, bias_[filter + row]);
    if (depth == 0) return;
    if (geometry_.is_pointwise())
      return multiply_add<T>({tile.rows, tile.columns, depth, weights, depth, x + tile.column, inputs, y, outputs});

    // A few channels are unfolded at a time, so that they are still in cache when multiplied. Every block writes the
    // same places, so the zeros of the padding are set once.
    constexpr int64_t kBlockDepth = 288;
    const int64_t block = std::min(channels_, ceil_div(kBlockDepth, taps));
    const std::vector<TapRun> runs = geometry_.runs(tile.column, tile.columns);
    Tensor storage(type_, {block * taps, tile.columns});
    T* unfolded = storage.elements<T>().data();
    for (int64_t first = 0; first < channels_; first += block) {
      const int64_t count = std::min(block, channels_ - first);
      for (int64_t channel = 0; channel < count; ++channel)
        for (const TapRun& run : runs)
          update_run(unfolded + (channel * taps + run.tap) * tile.columns + run.output,
                     x + (first + channel) * inputs + run.input, run.count, geometry_.step(),
                     [](T, T element) { return element; });
      multiply_add<T>(
          {tile.rows, tile.columns, count * taps, weights + first * taps, depth, unfolded, tile.columns, y, outputs});
    }
  }

  WindowGeometry geometry_;
  DType type_;
  int64_t images_, groups_;
  int64_t channels_, filters_;  ///< In one group.
  const T *x_, *weights_, *bias_;
  T* y_;
};

}  // namespace

Tensor compute(const Conv& op, const Call& call) {
  const DType type = computed_type(call.dtype);
  Tensor y = Tensor::uninitialized(type, call.shape);
  const Tensor x = convert(call.inputs[0], type), weights = convert(call.inputs[1], type);
  const Tensor bias = call.bias ? convert(*call.bias, type) : Tensor(type, {call.shape[1]});
  if (type == DType::kF32) {
    Convolution<float>(op, call, x, weights, bias, y).run();
  } else {
    Convolution<double>(op, call, x, weights, bias, y).run();
  }
  return y;
}

}  // namespace tenon::cpu
