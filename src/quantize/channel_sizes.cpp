#include "quantize/channel_sizes.h"

#include <algorithm>
#include <cmath>

namespace tenon::quantization {
namespace {

/// The rows of a tensor's measurement, each with an element for each channel.
enum Row : uint8_t { kGreatest, kLeast, kMean, kEnergy, kNonzero, kRows };

ValueId add_measurement(Builder& builder, ValueId tensor, int axis) {
  const ValueId x = builder.cast(tensor, DType::kF32);
  const ValueId squares = builder.elementwise({x}, [](auto e) { return e[0] * e[0]; });
  const ValueId nonzero = builder.elementwise(
      {x}, [](auto e) { return select(e[0].like(0) < apply(ScalarOp::kAbs, e[0]), e[0].like(1), e[0].like(0)); });
  const std::vector<ValueId> rows = {
      reduce_to_axis(builder, x, Reduction::kMax, axis), reduce_to_axis(builder, x, Reduction::kMin, axis),
      reduce_to_axis(builder, x, Reduction::kMean, axis), reduce_to_axis(builder, squares, Reduction::kMean, axis),
      reduce_to_axis(builder, nonzero, Reduction::kMean, axis)};
  return builder.concat(rows, 0);
}

void add_sample(ChannelSizes& sizes, const std::vector<double>& rows) {
  const size_t channels = rows.size() / kRows;
  for (Channels* each : {&sizes.largest, &sizes.usual_largest, &sizes.mean, &sizes.energy, &sizes.nonzero})
    each->resize(channels);
  const double share = 1 / static_cast<double>(sizes.samples);
  for (size_t i = 0; i < channels; ++i) {
    const auto at = [&](Row row) { return rows[row * channels + i]; };
    const double peak = std::max(at(kGreatest), -at(kLeast));
    sizes.largest[i] = std::max(sizes.largest[i], peak);
    sizes.usual_largest[i] += share * peak;
    sizes.mean[i] += share * at(kMean);
    sizes.energy[i] += share * at(kEnergy);
    sizes.nonzero[i] += share * at(kNonzero);
    sizes.is_signed = sizes.is_signed || at(kLeast) < 0;
  }
}

}  // namespace

std::map<std::string, ChannelSizes> measure_channels(const Network& network, const std::map<std::string, int>& axes,
                                                     std::span<const Sample> samples,
                                                     const BuildEnvironment& environment) {
  std::map<std::string, ChannelSizes> sizes;
  if (axes.empty()) return sizes;
  for (const auto& [name, axis] : axes) sizes[name].samples = samples.size();
  const auto add_outputs = [&](Builder& builder) {
    for (const auto& [name, axis] : axes)
      builder.output("sizes " + name, add_measurement(builder, network.tensors.at(name), axis));
  };
  const auto receive = [&](const Sample&, const TensorMap& outputs) {
    for (auto& [name, each] : sizes) add_sample(each, to_doubles(outputs.at("sizes " + name)));
  };
  observe(network.graph, samples, environment, {"Measuring channels", add_outputs, receive});
  std::erase_if(sizes, [](const auto& entry) {
    return !std::ranges::all_of(entry.second.energy, [](double value) { return std::isfinite(value); });
  });
  return sizes;
}

bool has_enough_positions(const Value& value, int axis) {
  constexpr int64_t kLeastPositions = 8;
  return product(value.shape).max() >= kLeastPositions * value.shape[axis].max();
}

}  // namespace tenon::quantization
