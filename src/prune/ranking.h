// Which channels to keep. A score is by channel, and comparable only among those that lie in the same tensors.
#pragma once

#include "prune/channels.h"
#include "quantize/samples.h"

namespace tenon::pruning {

using Scores = std::vector<double>;
/// By the name of each batch norm's output.
using BatchNormScales = std::map<std::string, std::vector<double>>;

BatchNormScales batch_norm_scales(const edit::Body& graph);

Scores scores_by_norm(const edit::Body& graph, const ChannelMap& map);
/// The `fallback` holds for channels that pass no batch norm.
Scores scores_by_batch_norm(const BatchNormScales& scales, const ChannelMap& map, Scores fallback);
Scores scores_by_activation(const edit::Model& model, const ChannelMap& map, const Samples& samples,
                            const BuildEnvironment& environment);

/// By channel. Each set of channels that lie in the same tensors keeps its best, in the multiple nearest to what
/// `fraction` leaves, and at least one multiple. So every tensor, being made of such sets, keeps a multiple too.
std::vector<bool> choose_channels(const ChannelMap& map, const Scores& scores, double fraction, int multiple);

}  // namespace tenon::pruning
