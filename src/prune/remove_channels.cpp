#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "prune/channels.h"
#include "prune/layers.h"

namespace tenon::pruning {

Tensor take(const Tensor& tensor, const Selection& selection) {
  std::vector<int64_t> shape = tensor.shape();
  const int64_t size = shape[selection.axis], runs = element_count(std::span(shape).first(selection.axis));
  const size_t bytes = element_count(std::span(shape).subspan(selection.axis + 1)) * size_of(tensor.dtype());
  shape[selection.axis] = std::ssize(selection.indices);
  Tensor taken = Tensor::uninitialized(tensor.dtype(), shape);
  std::byte* next = taken.data();
  for (int64_t run = 0; run < runs && bytes > 0; ++run) {
    for (const int64_t index : selection.indices) {
      std::memcpy(next, tensor.data() + (run * size + index) * bytes, bytes);
      next += bytes;
    }
  }
  return taken;
}

KeptChannels remove_channels(edit::Body& graph, const ChannelMap& map, const std::vector<bool>& is_kept) {
  const auto select = [&](const ChannelAxis& along) {
    Selection selection{along.axis};
    for (int64_t i = 0; i < std::ssize(along.channels); ++i)
      if (is_kept[along.channels[i]]) selection.indices.push_back(i);
    return selection;
  };
  const auto count_kept = [&](const std::vector<int>& channels) { return std::ssize(select({0, channels}).indices); };

  ConstantSetter setter(graph);
  for (const auto& [node, input, role, along] : map.weights)
    if (count_kept(along.channels) < std::ssize(along.channels))
      setter.set(node, input, take(*graph.constant(graph.nodes[node].inputs[input]), select(along)));
  for (CountList list : map.counts) {
    for (const auto& [place, channels] : list.counted) list.values[place] = count_kept(channels);
    edit::Node& node = graph.nodes[list.node];
    const Tensor* old = graph.constant(node.input(list.input));
    setter.set(list.node, list.input,
               tensor_from_integers(old ? old->dtype() : DType::kI64, {std::ssize(list.values)}, list.values));
    node.attributes.erase("num_outputs");
  }
  for (const int node : map.depthwise_nodes)
    graph.nodes[node].attributes["group"] = count_kept(map.tensors.at(graph.nodes[node].input(0)).channels);

  KeptChannels kept;
  for (const auto& [name, along] : map.tensors)
    if (count_kept(along.channels) < std::ssize(along.channels)) kept[name] = select(along);
  std::erase_if(graph.declarations, [&](const edit::Declaration& declared) { return kept.contains(declared.name); });
  return kept;
}

}  // namespace tenon::pruning
