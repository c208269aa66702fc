// Follows each layer's output channels through the graph. Whatever reads them in a way that has no rule here pins them.
#include <algorithm>
#include <numeric>

#include "prune/channels.h"
#include "prune/layers.h"

namespace tenon::pruning {
namespace {

using Channels = std::vector<int>;
using Integers = std::vector<int64_t>;
using Role = WeightAxis::Role;

/// Far past any layer, and few enough to list for each tensor.
constexpr int64_t kMostChannels = 1 << 22;

/// `types` has a space on each side of each.
bool is_one_of(const edit::Node& node, std::string_view types) {
  return node.domain.empty() && types.find(" " + node.type + " ") != std::string_view::npos;
}

/// Each output element comes from the same place in each input, once they are broadcast.
constexpr std::string_view kElementwise =
    " Abs Add Cast Celu Clip Div Dropout Elu Erf Exp Gelu HardSigmoid HardSwish Identity LeakyRelu Log Max Mean Min "
    "Mish Mul Neg Pow PRelu Reciprocal Relu Selu Sigmoid Softplus Softsign Sqrt Sub Sum Tanh ThresholdedRelu ";
/// Each channel of axis 1 is treated alone. Any further inputs have a value for each.
constexpr std::string_view kByChannel =
    " AveragePool BatchNormalization GlobalAveragePool GlobalLpPool GlobalMaxPool InstanceNormalization LpPool "
    "MaxPool ";

class Mapper {
 public:
  Mapper(const edit::Body& graph, const edit::Types& types) : graph_(graph), types_(types), links_(graph) {}

  ChannelMap run(const std::vector<bool>& excluded) && {
    for (at_ = 0; at_ < std::ssize(graph_.nodes); ++at_) {
      const edit::Node& node = graph_.nodes[at_];
      const auto is_typed = [&](const std::string& name) { return name.empty() || types_.find(name); };
      const bool can_follow = !node.input(0).empty() && !node.output().empty() &&
                              std::ranges::all_of(node.inputs, is_typed) && std::ranges::all_of(node.outputs, is_typed);
      if (!can_follow || !follow(node))
        for (const std::string& name : names_read(node)) pin(name, reason_for(node));
      if (excluded[at_]) pin(node.output(), "excluded");
    }
    for (const edit::Declaration& output : graph_.outputs) pin(output.name, "its channels reach an output");

    const auto settle = [&](Channels& channels) {
      for (int& channel : channels) channel = root(channel);
    };
    for (auto& [name, along] : map_.tensors) settle(along.channels);
    for (WeightAxis& weights : map_.weights) settle(weights.along.channels);
    for (CountList& list : map_.counts)
      for (auto& [place, channels] : list.counted) settle(channels);
    return std::move(map_);
  }

 private:
  static std::string reason_for(const edit::Node& node) {
    return format("{} {} needs all its channels", printable(node.type), quote(node.label()));
  }

  int root(int channel) {
    while (parents_[channel] != channel) channel = parents_[channel] = parents_[parents_[channel]];
    return channel;
  }
  Channels fresh(int64_t count, const std::string& pinned_because = {}) {
    Channels channels(count);
    std::iota(channels.begin(), channels.end(), static_cast<int>(parents_.size()));
    parents_.insert(parents_.end(), channels.begin(), channels.end());
    map_.pinned_because.resize(parents_.size(), pinned_because);
    return channels;
  }
  void pin(int channel, const std::string& why) {
    if (std::string& reason = map_.pinned_because[root(channel)]; reason.empty()) reason = why;
  }
  void pin(const std::string& name, const std::string& why) {
    if (const ChannelAxis* along = tracked(name))
      for (const int channel : along->channels) pin(channel, why);
  }
  void tie(const Channels& a, const Channels& b) {
    for (size_t i = 0; i < a.size(); ++i) {
      pin(a[i], map_.pinned_because[root(b[i])]);
      parents_[root(b[i])] = root(a[i]);
    }
  }

  const ChannelAxis* tracked(const std::string& name) const {
    const auto found = map_.tensors.find(name);
    return found == map_.tensors.end() ? nullptr : &found->second;
  }
  bool track(const std::string& name, ChannelAxis along) {
    map_.tensors[name] = std::move(along);
    return true;
  }
  const Shape& shape_of(const std::string& name) const { return types_.tensors.at(name).shape; }
  int rank_of(const std::string& name) const { return types_.tensors.at(name).rank(); }
  int axis_in(const std::string& name, int64_t axis) const {
    return static_cast<int>(axis < 0 ? axis + rank_of(name) : axis);
  }
  std::optional<Integers> integers(const std::string& name) const {
    const Tensor* tensor = graph_.constant(name);
    return tensor ? std::optional(to_integers(*tensor)) : std::nullopt;
  }
  void cut(size_t input, int axis, const Channels& channels, Role role = Role::kFollows) {
    map_.weights.push_back({at_, input, role, {axis, channels}});
  }

  /// False if the node's inputs have to keep their channels.
  bool follow(const edit::Node& node) {
    if (const std::optional<Layer> layer = layer_at(graph_, at_)) return follow_layer(node, *layer);
    if (node.is("ConvTranspose") && node.integer("group", 1) == 1 && graph_.constant(node.input(1)) &&
        (node.input(2).empty() || graph_.constant(node.input(2))))
      return follow_weights(node, 1, 1, 0);
    if (is_one_of(node, kElementwise) && node.output(1).empty()) return follow_elementwise(node);
    if (node.is("Concat")) return follow_concat(node);
    const ChannelAxis* from = tracked(node.input(0));
    const auto is_tracked = [&](const std::string& name) { return tracked(name) != nullptr; };
    if (!from || std::any_of(node.inputs.begin() + 1, node.inputs.end(), is_tracked)) return false;
    if (node.is("Split")) return follow_split(node, *from);
    if (!node.output(1).empty()) return false;
    if (is_one_of(node, kByChannel)) return follow_by_channel(node, *from);
    if (is_one_of(node, " Flatten Reshape Squeeze Unsqueeze ")) return follow_reshape(node, *from);
    if (is_one_of(node, " ReduceMax ReduceMean ReduceMin ReduceSum ")) return follow_reduce(node, *from);
    if (node.is("Slice")) return follow_slice(node, *from);
    if (node.is("Resize")) return follow_resize(node, *from);
    if (node.is("Pad")) {
      const std::optional<Integers> pads = integers(node.input(1));
      return pads && node.input(3).empty() && (*pads)[from->axis] == 0 && (*pads)[pads->size() / 2 + from->axis] == 0 &&
             track(node.output(), *from);
    }
    if (const Integers* order = node.is("Transpose") ? node.find<Integers>("perm") : nullptr) {
      const auto axis = std::ranges::find(*order, from->axis);
      return axis != order->end() && track(node.output(), {static_cast<int>(axis - order->begin()), from->channels});
    }
    return node.is("Shape") && only_open_sizes_are_read(node.output());
  }

  /// Constant sizes have been folded away, so a shape is harmless if all that is picked from it is open.
  bool only_open_sizes_are_read(const std::string& shape) const {
    const auto is_open = [&](const std::string& name) {
      const edit::TensorType* type = types_.find(name);
      return type && type->elements && std::ranges::none_of(*type->elements, &Dim::is_constant);
    };
    const auto picks_open = [&](int reader) {
      return is_one_of(graph_.nodes[reader], " Gather Slice ") && is_open(graph_.nodes[reader].output());
    };
    return is_open(shape) || (!links_.is_output(shape) && std::ranges::all_of(links_.consumers(shape), picks_open));
  }

  /// `axis` holds the channels of the node's input and output; the other two are axes of its weights.
  bool follow_weights(const edit::Node& node, int axis, int outputs_axis, int inputs_axis) {
    const Channels written = fresh(graph_.constant(node.input(1))->shape()[outputs_axis]);
    cut(1, outputs_axis, written, Role::kWrites);
    if (!node.input(2).empty()) cut(2, rank_of(node.input(2)) - 1, written);
    track(node.output(), {axis, written});
    const ChannelAxis* from = tracked(node.input(0));
    if (!from || from->axis != axis) return false;
    cut(1, inputs_axis, from->channels, Role::kReads);
    return true;
  }

  bool follow_layer(const edit::Node& node, const Layer& layer) {
    const int axis = node.is("Conv") ? 1 : rank_of(node.output()) - 1;
    if (layer.groups == 1) return follow_weights(node, axis, layer.outputs_first ? 0 : 1, layer.outputs_first ? 1 : 0);
    const ChannelAxis* from = tracked(node.input(0));
    if (layer.inputs != 1 || !from || from->axis != 1) return false;
    const Channels written = repeat_each(from->channels, layer.outputs);
    cut(1, 0, written, Role::kWrites);
    if (!node.input(2).empty()) cut(2, 0, written);
    map_.depthwise_nodes.push_back(at_);
    return track(node.output(), {1, written});
  }

  static Channels repeat_each(const Channels& channels, int64_t times) {
    Channels repeated;
    for (const int channel : channels) repeated.insert(repeated.end(), times, channel);
    return repeated;
  }

  bool follow_by_channel(const edit::Node& node, const ChannelAxis& from) {
    const auto is_stored = [&](const std::string& name) { return graph_.constant(name) != nullptr; };
    if (from.axis != 1 || !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_stored)) return false;
    for (size_t input = 1; input < node.inputs.size(); ++input) cut(input, 0, from.channels);
    return track(node.output(), from);
  }

  /// The first tracked input's channels, on the output's axis.
  std::optional<ChannelAxis> leading_channels(const edit::Node& node) const {
    for (const std::string& name : node.inputs)
      if (const ChannelAxis* along = tracked(name);
          along && (node.is("Concat") || along->channels.size() > 1 || shape_of(name) == shape_of(node.output())))
        return ChannelAxis{along->axis + rank_of(node.output()) - rank_of(name), along->channels};
    return std::nullopt;
  }

  bool follow_elementwise(const edit::Node& node) {
    const std::optional<ChannelAxis> to = leading_channels(node);
    if (!to) return false;
    bool is_followed = true;
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const std::string& name = node.inputs[input];
      if (name.empty()) continue;
      const int axis = to->axis - rank_of(node.output()) + rank_of(name);
      const ChannelAxis* along = tracked(name);
      if (along && along->axis == axis && along->channels.size() == to->channels.size()) {
        tie(to->channels, along->channels);
      } else if (axis < 0 || shape_of(name)[axis] == 1) {
        pin(name, reason_for(node));
      } else if (graph_.constant(name) && to->channels.size() > 1) {
        cut(input, axis, to->channels);
      } else {
        is_followed = false;
      }
    }
    return is_followed && track(node.output(), *to);
  }

  bool follow_concat(const edit::Node& node) {
    const std::optional<ChannelAxis> first = leading_channels(node);
    if (!first) return false;
    if (first->axis != axis_in(node.output(), node.integer("axis", 0))) return follow_elementwise(node);
    ChannelAxis to{first->axis};
    for (const std::string& name : node.inputs) {
      const Dim& size = shape_of(name)[to.axis];
      const ChannelAxis* along = tracked(name);
      if (size.max() > kMostChannels || !size.is_constant() || (along && along->axis != to.axis)) return false;
      const Channels part = along ? along->channels : fresh(size.constant(), reason_for(node));
      to.channels.insert(to.channels.end(), part.begin(), part.end());
    }
    return track(node.output(), to);
  }

  bool follow_split(const edit::Node& node, const ChannelAxis& from) {
    if (std::ranges::count(node.outputs, "") > 0) return false;
    if (axis_in(node.input(0), node.integer("axis", 0)) != from.axis)
      return std::ranges::all_of(node.outputs, [&](const std::string& name) { return track(name, from); });
    CountList sizes{at_, 1, Integers(node.outputs.size())};
    auto next = from.channels.begin();
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const auto end = next + shape_of(node.outputs[i])[from.axis].constant();
      track(node.outputs[i], {from.axis, sizes.counted[i] = Channels(next, end)});
      next = end;
    }
    map_.counts.push_back(std::move(sizes));
    return true;
  }

  bool follow_slice(const edit::Node& node, const ChannelAxis& from) {
    const std::optional<Integers> starts = integers(node.input(1)), ends = integers(node.input(2));
    const std::optional<Integers> axes = integers(node.input(3)), steps = integers(node.input(4));
    if ((!axes && !(starts && node.input(3).empty())) || (!steps && !node.input(4).empty())) return false;
    for (size_t i = 0; i < (axes ? axes : starts)->size(); ++i) {
      if (axis_in(node.input(0), axes ? (*axes)[i] : static_cast<int64_t>(i)) != from.axis) continue;
      if (!starts || !ends || (steps && (*steps)[i] != 1)) return false;
      const int64_t size = std::ssize(from.channels), start = (*starts)[i];
      const auto first = from.channels.begin() + std::clamp<int64_t>(start < 0 ? start + size : start, 0, size);
      const auto end = first + shape_of(node.output())[from.axis].constant();
      map_.counts.push_back({at_, 1, *starts, {{i, Channels(from.channels.begin(), first)}}});
      map_.counts.push_back({at_, 2, *ends, {{i, Channels(from.channels.begin(), end)}}});
      return track(node.output(), {from.axis, Channels(first, end)});
    }
    return track(node.output(), from);
  }

  /// The channels' axis may move, and take in the axes after it.
  bool follow_reshape(const edit::Node& node, const ChannelAxis& from) {
    const Shape &before = shape_of(node.input(0)), &after = shape_of(node.output());
    const int64_t size = std::ssize(from.channels);
    if (size < 2 || (node.is("Squeeze") && node.input(1).empty())) return false;
    for (int axis = 0; axis < std::ssize(after); ++axis) {
      if (product(std::span(after).first(axis)) != product(std::span(before).first(from.axis)) ||
          !after[axis].is_constant() || after[axis].constant() % size != 0 || after[axis].constant() > kMostChannels)
        continue;
      const ChannelAxis to{axis, repeat_each(from.channels, after[axis].constant() / size)};
      if (node.is("Reshape")) {
        const std::optional<Integers> target = integers(node.input(1));
        if (!target || (axis != from.axis && from.axis < std::ssize(*target) && (*target)[from.axis] == 0))
          return false;
        if ((*target)[axis] != -1) map_.counts.push_back({at_, 1, *target, {{axis, to.channels}}});
      }
      return track(node.output(), to);
    }
    return false;
  }

  bool follow_reduce(const edit::Node& node, const ChannelAxis& from) {
    const Integers axes = integers(node.input(1)).value_or(node.get("axes", Integers()));
    ChannelAxis to = from;
    for (const int64_t axis : axes) {
      if (axis_in(node.input(0), axis) == from.axis) return false;
      if (axis_in(node.input(0), axis) < from.axis && node.integer("keepdims", 1) == 0) --to.axis;
    }
    return !axes.empty() && track(node.output(), to);
  }

  bool follow_resize(const edit::Node& node, const ChannelAxis& from) {
    if (node.attributes.contains("axes") || shape_of(node.output())[from.axis] != std::ssize(from.channels) ||
        node.get<std::string>("coordinate_transformation_mode", "") == "tf_crop_and_resize")
      return false;
    if (const std::optional<Integers> sizes = integers(node.input(3))) {
      map_.counts.push_back({at_, 3, *sizes, {{from.axis, from.channels}}});
      return track(node.output(), from);
    }
    const Tensor* scales = graph_.constant(node.input(2));
    return scales && scales->count() > from.axis && to_doubles(*scales)[from.axis] == 1 && track(node.output(), from);
  }

  const edit::Body& graph_;
  const edit::Types& types_;
  const edit::Links links_;
  int at_ = 0;
  std::vector<int> parents_;  ///< A forest, whose roots stand for the channels tied to them.
  ChannelMap map_;
};

}  // namespace

ChannelMap map_channels(const edit::Body& graph, const edit::Types& types, const std::vector<bool>& excluded) {
  return Mapper(graph, types).run(excluded);
}

}  // namespace tenon::pruning
