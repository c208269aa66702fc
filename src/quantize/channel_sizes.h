// What the samples show of each channel of a tensor.
#pragma once

#include "quantize/network.h"
#include "quantize/observe.h"

namespace tenon::quantization {

using Channels = std::vector<double>;

struct ChannelSizes {
  Channels largest;        ///< Magnitude.
  Channels usual_largest;  ///< The mean of each sample's largest magnitude.
  Channels mean;
  Channels energy;   ///< The mean square.
  Channels nonzero;  ///< The share of the values that are not zero.
  bool is_signed = false;
  size_t samples = 0;
};

/// `axes` gives the tensors by name, with the axis of their channels. Tensors that are not finite are left out, for the
/// histograms to report.
std::map<std::string, ChannelSizes> measure_channels(const Network& network, const std::map<std::string, int>& axes,
                                                     std::span<const Sample> samples,
                                                     const BuildEnvironment& environment);

/// With fewer than some positions in a sample, a channel's sizes are too uncertain to build on.
bool has_enough_positions(const Value& value, int axis);

}  // namespace tenon::quantization
