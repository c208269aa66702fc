// How far to even out the channels of the tensors that layers read.
#pragma once

#include "quantize/channel_sizes.h"

namespace tenon::quantization {

struct LayerWeights {
  Tensor values;
  int input_axis = 1;  ///< 0 or 1; the other counts output channels.
};

/// A tensor that is to be rounded, and the layers that read it, if any do.
struct RoundedTensor {
  ChannelSizes sizes;
  std::vector<LayerWeights> layers;
};

/// How large each channel may become on data that the samples do not include. It is more than the largest seen, by more
/// the more that the samples differ, but no more than the largest of all channels.
Channels expected_reach(const ChannelSizes& sizes);

struct Divisors {
  Channels values;  ///< Empty if none lower the error.
  /// The sum of the layers' expected squared errors, each as a share of its output's variance, without and with them.
  double error_before = 0;
  double error_after = 0;
};

/// What to divide the channels of all these tensors by, and multiply the weights' by.
Divisors best_divisors(std::span<const RoundedTensor> tensors, bool per_channel);

/// Each element times `factors[its place along axis]`.
Tensor scale_along(const Tensor& tensor, int axis, const Channels& factors);

/// What each of the layer's outputs gains when each of its input channels gains the `shifts`.
Channels response_to(const LayerWeights& layer, const Channels& shifts);

}  // namespace tenon::quantization
