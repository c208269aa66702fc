// Which channels of a graph have to go together, and taking them out.
#pragma once

#include "edit/types.h"

namespace tenon::pruning {

/// For each index along an axis, the channel that it belongs to. Indices that a residual add or a depthwise layer ties
/// together belong to one channel, in however many tensors they lie.
struct ChannelAxis {
  int axis = 0;
  std::vector<int> channels;
};

/// An initializer that loses a slice with each channel removed.
struct WeightAxis {
  enum class Role : uint8_t { kWrites, kReads, kFollows };

  int node = 0;
  size_t input = 0;
  Role role = Role::kFollows;
  ChannelAxis along;
};

/// An input of a node that counts channels: the sizes of a split, the bounds of a slice, or a target shape.
struct CountList {
  int node = 0;
  size_t input = 0;
  std::vector<int64_t> values;
  std::map<size_t, std::vector<int>> counted;  ///< By place in `values`: the channels that it is the number of.
};

struct ChannelMap {
  std::map<std::string, ChannelAxis> tensors;
  std::vector<WeightAxis> weights;
  std::vector<CountList> counts;
  std::vector<int> depthwise_nodes;
  /// By channel: why it has to stay, or nothing.
  std::vector<std::string> pinned_because;
};

/// The graph must be at opset 13 or later, with its constants folded. The outputs of the `excluded` nodes are pinned.
ChannelMap map_channels(const edit::Body& graph, const edit::Types& types, const std::vector<bool>& excluded);

struct Selection {
  int axis = 0;
  std::vector<int64_t> indices;
};
/// By tensor, for those that lost any.
using KeptChannels = std::map<std::string, Selection>;

Tensor take(const Tensor& tensor, const Selection& selection);

/// `is_kept` is by channel.
KeptChannels remove_channels(edit::Body& graph, const ChannelMap& map, const std::vector<bool>& is_kept);

}  // namespace tenon::pruning
