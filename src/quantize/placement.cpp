#include "quantize/placement.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "edit/links.h"
#include "ir/expr.h"
#include "quantize/ties.h"

namespace tenon::quantization {
namespace {

/// Up to this many input channels, the 16-bit kernels are as fast.
constexpr int64_t kMostStemChannels = 7;
/// The 8-bit kernels load a group's channels 16 bytes at a time.
constexpr int64_t kGroupMultiple = 16;

class Sets {
 public:
  explicit Sets(size_t count) : parent_(count) { std::iota(parent_.begin(), parent_.end(), 0); }
  void join(int a, int b) { parent_[find(a)] = find(b); }
  int find(int item) {
    while (parent_[item] != item) item = parent_[item] = parent_[parent_[item]];
    return item;
  }

 private:
  std::vector<int> parent_;
};

std::string why_not_worth_it(const edit::Node& node, const Tensor& weights) {
  if (computed_type(weights.dtype()) != DType::kF32 || size_of(weights.dtype()) == 1)
    return format("its weights are {}", name_of(weights.dtype()));
  if (weights.count() == 0) return "it is empty";
  if (node.is("ConvTranspose")) return "it is a transposed convolution";
  if (!node.is("Conv")) {
    if (weights.rank() != 2) return "its weights are not one matrix";
    return node.integer("transA", 0) != 0 || node.get("alpha", 1.0F) != 1 ? "it transposes or scales its input" : "";
  }
  const int64_t groups = node.integer("group", 1), channels = weights.shape().at(1);
  if (groups > 1 && channels == 1) return "depthwise layers are no faster in 8 bits";
  if (groups == 1 && channels <= kMostStemChannels) return "too few input channels to be faster in 8 bits";
  if (groups > 1 && channels % kGroupMultiple != 0) return "its groups are too narrow to be faster in 8 bits";
  return weights.shape()[0] == 1 ? "too few output channels to be faster in 8 bits" : "";
}

class Placer {
 public:
  explicit Placer(const edit::Body& graph) : graph_(graph), links_(graph) {
    for (const edit::Declaration& input : graph.inputs) depths_[input.name] = 0;
    for (const edit::Node& node : graph.nodes) {
      int depth = -1;
      for (const std::string& name : edit::names_read(node))
        if (varies(name)) depth = std::max(depth, depths_.at(name));
      if (depth < 0 || only_measures(node)) continue;
      for (const std::string& name : node.outputs) depths_[name] = depth + 1;
    }
  }

  Placement place(const std::map<std::string, std::string>& kept, bool with_ties) && {
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const edit::Node& node = graph_.nodes[index];
      if (!is_product(node) && !node.is("ConvTranspose")) continue;
      const Tensor* weights = graph_.constant(node.input(1));
      // A product of two activations, as in attention, is no layer.
      if (!varies(node.input(0)) || (!weights && (node.is("MatMul") || node.is("Gemm")))) continue;
      Layer& layer = result_.layers.emplace_back(Layer{index, node.name, node.input(0)});
      layer.float_reason = weights ? why_not_worth_it(node, *weights) : "its weights are not constant";
      if (const auto found = kept.find(node.name); found != kept.end()) layer.float_reason = found->second;
      if (!layer.is_float()) add_sites(layer, node, weights->dtype());
    }
    add_shortcuts(with_ties);
    make_groups();
    return std::move(result_);
  }

 private:
  bool varies(const std::string& tensor) const { return depths_.contains(tensor); }

  int site_of(const std::string& tensor, DType dtype) {
    const auto [entry, is_new] = sites_.try_emplace(tensor, std::ssize(result_.sites));
    if (is_new) result_.sites.push_back({tensor, dtype});
    return entry->second;
  }

  /// The tensors whose elements `tensor` is made of. None if it is computed.
  std::span<const std::string> sources_of(const std::string& tensor) const {
    const std::optional<int> producer = links_.producer(tensor);
    if (!producer || !keeps_values(graph_.nodes[*producer])) return {};
    const edit::Node& node = graph_.nodes[*producer];
    const auto sources = std::span(node.inputs).first(node.is("Concat") ? node.inputs.size() : 1);
    const bool all_vary = std::ranges::all_of(sources, [&](const std::string& name) { return varies(name); });
    return all_vary ? sources : std::span<const std::string>();
  }

  /// Of two convolutions that are added, the deeper takes the sum into its kernel. This is whether `node` is the other,
  /// whose result has to be stored.
  bool is_shortcut(const edit::Node& node) const {
    const std::optional<int> reader = links_.sole_consumer(node.output());
    if (!reader || !graph_.nodes[*reader].is("Add")) return false;
    const edit::Node& sum = graph_.nodes[*reader];
    const bool is_second = sum.input(1) == node.output();
    const std::string& other = sum.input(is_second ? 0 : 1);
    const std::optional<int> producer = links_.producer(other);
    if (!producer || other == node.output() || !varies(other)) return false;
    if (!graph_.nodes[*producer].is("Conv") || !links_.sole_consumer(other)) return false;
    return std::pair(depths_.at(node.output()), !is_second) < std::pair(depths_.at(other), is_second);
  }

  void add_sites(Layer& layer, const edit::Node& node, DType dtype) {
    layer.weight_axis = node.is("Conv") || node.integer("transB", 0) != 0 ? 0 : 1;
    layer.input = site_of(node.input(0), dtype);
    if (!node.is("Conv")) return;
    layer.stored = {layer.input};
    std::set<int> seen = {layer.input};
    for (size_t next = 0; next < layer.stored.size(); ++next) {
      const int site = layer.stored[next];
      const std::string tensor = result_.sites[site].tensor;
      for (const std::string& source : sources_of(tensor)) {
        const int from = site_of(source, dtype);
        result_.sites[site].is_root = false;
        moves_.push_back({from, site, graph_.nodes[*links_.producer(tensor)].is("Concat")});
        if (seen.insert(from).second) layer.stored.push_back(from);
      }
    }
  }

  /// A shortcut is stored in 8 bits, unless it can be tied to the convolution that it is added to.
  void add_shortcuts(bool with_ties) {
    std::map<std::string, int> by_output;
    for (int index = 0; index < std::ssize(result_.layers); ++index)
      by_output[graph_.nodes[result_.layers[index].node].output()] = index;
    for (int index = 0; index < std::ssize(result_.layers); ++index) {
      Layer& layer = result_.layers[index];
      const edit::Node& node = graph_.nodes[layer.node];
      if (layer.stored.empty() || !is_shortcut(node)) continue;
      const edit::Node& sum = graph_.nodes[links_.sole_consumer(node.output()).value()];
      const auto other = by_output.find(sum.input(sum.input(0) == node.output() ? 1 : 0));
      const std::optional<Tie> tie =
          with_ties && other != by_output.end() ? tie_of(graph_, result_, {index, other->second}) : std::nullopt;
      if (tie)
        result_.ties.push_back(*tie);
      else
        layer.stored.push_back(site_of(node.output(), result_.sites[layer.input].dtype));
    }
  }

  void make_groups() {
    const int count = static_cast<int>(result_.sites.size());
    Sets groups(count), families(count);
    for (const auto& [from, to, concatenates] : moves_) {
      groups.join(from, to);
      if (!concatenates) families.join(from, to);
    }
    std::map<int, size_t> group_places, family_places;
    for (int site = 0; site < count; ++site) {
      const auto [group_place, is_new_group] = group_places.try_emplace(groups.find(site), result_.groups.size());
      Group& group = is_new_group ? result_.groups.emplace_back() : result_.groups[group_place->second];
      group.sites.push_back(site);
      const auto [family_place, is_new_family] = family_places.try_emplace(families.find(site), group.families.size());
      (is_new_family ? group.families.emplace_back() : group.families[family_place->second]).push_back(site);
    }
    for (int index = 0; index < std::ssize(result_.layers); ++index) {
      const Layer& layer = result_.layers[index];
      if (layer.is_float()) continue;
      std::set<size_t> touched = {group_places.at(groups.find(layer.input))};
      for (const int site : layer.stored) touched.insert(group_places.at(groups.find(site)));
      for (const size_t group : touched) result_.groups[group].layers.push_back(index);
    }
  }

  struct Move {
    int from;
    int to;
    bool concatenates;
  };

  const edit::Body& graph_;
  edit::Links links_;
  std::map<std::string, int> depths_;  ///< Of the tensors whose values depend on the inputs' values.
  std::map<std::string, int> sites_;
  std::vector<Move> moves_;
  Placement result_;
};

}  // namespace

bool is_convolved(const Group& group, const Placement& placement) {
  return std::ranges::any_of(group.layers, [&](int index) {
    const Layer& layer = placement.layers[index];
    return !layer.stored.empty() && std::ranges::count(group.sites, layer.input) > 0;
  });
}

bool is_product(const edit::Node& node) { return node.is("Conv") || node.is("Gemm") || node.is("MatMul"); }
bool only_measures(const edit::Node& node) { return node.is("Shape") || node.is("Size"); }

bool keeps_values(const edit::Node& node) {
  if (node.is("MaxPool")) return node.output(1).empty();
  if (node.is("Resize")) {
    return node.get<std::string>("mode", "nearest") == "nearest" &&
           node.get<std::string>("coordinate_transformation_mode", "") != "tf_crop_and_resize";
  }
  constexpr std::array kMovers = {"Concat",       "DepthToSpace", "Flatten", "Identity",  "Reshape",  "Slice",
                                  "SpaceToDepth", "Split",        "Squeeze", "Transpose", "Unsqueeze"};
  return std::ranges::any_of(kMovers, [&](const char* type) { return node.is(type); });
}

Placement place(const edit::Model& model, const std::map<std::string, std::string>& kept, bool with_ties) {
  return Placer(model.graph).place(kept, with_ties);
}

std::vector<bool> stored_sites(const Placement& placement, const std::vector<bool>& quantized) {
  std::vector<bool> stored(placement.sites.size());
  for (size_t layer = 0; layer < placement.layers.size(); ++layer) {
    if (!quantized[layer]) continue;
    for (const int site : placement.layers[layer].stored) stored[site] = true;
  }
  return stored;
}

}  // namespace tenon::quantization
