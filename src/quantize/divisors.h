// How far to even out the channels of a layer's input.
#pragma once

#include "base/tensor.h"

namespace tenon::quantization {

using Channels = std::vector<double>;

/// Of a tensor, over the samples.
struct ChannelSizes {
  Channels largest;
  Channels energy;  ///< The mean square.
};

struct LayerWeights {
  Tensor values;
  int input_axis = 1;  ///< 0 or 1; the other counts output channels.
};

/// What to divide the input's channels by, and multiply the weights' by. Empty unless that lowers the expected squared
/// error of the layers' outputs by the factor `gain`.
Channels best_divisors(const ChannelSizes& input, std::span<const LayerWeights> layers, bool per_channel, double gain);

/// Each element times `factors[its place along axis]`.
Tensor scale_along(const Tensor& tensor, int axis, const Channels& factors);

}  // namespace tenon::quantization
