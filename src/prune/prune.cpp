#include "prune/prune.h"

#include <fnmatch.h>

#include <algorithm>

#include "compiler/check/trial_inputs.h"
#include "edit/files.h"
#include "edit/rewrites.h"
#include "prune/measure.h"
#include "prune/ranking.h"
#include "prune/refit.h"

namespace tenon {
namespace pruning {
namespace {

/// A 2:4 tensor-core instruction has at least this many outputs. Narrower layers, such as the one that decodes
/// YOLO's boxes, also tend to need every weight.
constexpr int64_t kLeastTwoFourOutputs = 8;
/// Since then, the sizes of a split are an input.
constexpr int64_t kChannelOpset = 13;

bool has_weights(const edit::Body& graph, const edit::Node& node) {
  return (node.is("Conv") || node.is("ConvTranspose") || node.is("Gemm") || node.is("MatMul")) &&
         graph.constant(node.input(1));
}

/// By node.
std::vector<bool> excluded_nodes(const edit::Body& graph, const std::vector<std::string>& patterns) {
  std::vector<bool> excluded(graph.nodes.size());
  for (const std::string& pattern : patterns) {
    bool matches_any = false;
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
      const std::string& name = graph.nodes[i].label();
      if (has_weights(graph, graph.nodes[i]) && (pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0))
        excluded[i] = matches_any = true;
    }
    if (!matches_any)
      fail(ErrorCode::kInvalidArgument, "no layer's name matches {}. --layers lists them", quote(pattern));
  }
  return excluded;
}

std::string why_dense(const edit::Node& node, const std::optional<Layer>& layer) {
  if (!layer) return format("this form of {} has no sparse version", node.type);
  if (layer->inputs % 4 != 0) return format("{} input channels are not a multiple of 4", layer->inputs);
  return layer->outputs < kLeastTwoFourOutputs ? format("it has under {} output channels", kLeastTwoFourOutputs) : "";
}

/// One job, from the model with its constants folded to the result.
class Pruner {
 public:
  Pruner(edit::Model model, const PruneOptions& options, const BuildEnvironment& environment)
      : original_(std::move(model)), options_(options), environment_(environment) {}

  PrunedModel run(const std::optional<Samples>& samples) && {
    if (options_.channels) edit::raise_opset(original_, kChannelOpset);
    edit::fold_constants(original_);
    const BatchNormScales scales = batch_norm_scales(original_.graph);
    edit::fold_batch_norms(original_.graph);
    excluded_ = excluded_nodes(original_.graph, options_.excluded);
    result_.model = original_;
    if (samples) {
      const SampleSplit split = hold_out(samples->items);
      fitted_ = {split.fitted, samples->import};
      if (!split.held_out.empty()) trial_ = {split.held_out, samples->import};
      result_.samples_held_out = split.held_out.size();
    }
    if (!trial_) make_up_trial(samples ? samples->import : options_.import);
    options_.channels ? remove_share_of_channels(scales) : impose_pattern();
    edit::remove_dead_code(result_.model.graph);
    measure();
    return std::move(result_);
  }

 private:
  void make_up_trial(const ImportOptions& import) {
    try {
      const TensorMap inputs = trial_inputs(import_model(original_, import).graph, {});
      trial_ = {{{"random inputs", [inputs] { return TensorMap(inputs); }}}, import};
    } catch (const Error& error) {
      if (environment_.notice) environment_.notice(format("the output error is not measured: {}", error.what()));
    }
  }

  void add_layer(const edit::Node& node, int64_t before, int64_t after, std::string kept_because) {
    if (kept_because.empty()) changed_.push_back(node.output());
    result_.layers.push_back({node.label(), before, after, std::move(kept_because)});
  }

  void require_a_change() const {
    if (!changed_.empty()) return;
    if (result_.layers.empty())
      fail(ErrorCode::kUnsupported,
           "{} has no convolution or matrix product with float weights. Prune a model before quantising it",
           quote(original_.name));
    fail(ErrorCode::kUnsupported, "no layer of {} can be pruned. The first, {}, stays whole: {}", quote(original_.name),
         quote(result_.layers[0].name), result_.layers[0].kept_because);
  }

  static int64_t output_channels(const edit::Body& graph, const edit::Node& node) {
    const std::vector<int64_t>& shape = graph.constant(node.input(1))->shape();
    if (shape.size() < 2) return 1;
    if (node.is("ConvTranspose")) return shape[1] * node.integer("group", 1);
    return node.is("Conv") || node.integer("transB", 0) != 0 ? shape.front() : shape.back();
  }

  void impose_pattern() {
    edit::Body& graph = result_.model.graph;
    for (int i = 0; i < std::ssize(graph.nodes); ++i) {
      const edit::Node& node = graph.nodes[i];
      if (!has_weights(graph, node)) continue;
      const std::optional<Layer> layer = layer_at(graph, i);
      const int64_t channels = output_channels(graph, node);
      add_layer(node, channels, channels, excluded_[i] ? "excluded" : why_dense(node, layer));
      if (layer && result_.layers.back().kept_because.empty()) two_four_.push_back(*layer);
    }
    require_a_change();
    if (fitted_) {
      result_.samples_fitted =
          refit(original_, result_.model, two_four_, Pattern::kTwoOfFour, {}, *fitted_, environment_);
      return;
    }
    ConstantSetter setter(graph);
    for (const Layer& layer : two_four_) {
      std::vector<Affine> groups = read_layer(graph, layer);
      for (Affine& group : groups) {
        keep_two_of_four(group.weights);
        group.bias.clear();
      }
      write_layer(graph, layer, groups, setter);
    }
  }

  Scores rank_channels(const ChannelMap& map, const BatchNormScales& scales) const {
    const ChannelRank rank = options_.rank.value_or(fitted_ ? ChannelRank::kActivation : ChannelRank::kNorm);
    if (rank == ChannelRank::kActivation) {
      if (!fitted_) fail(ErrorCode::kInvalidArgument, "ranking by activation needs samples");
      return scores_by_activation(original_, map, *fitted_, environment_);
    }
    if (rank == ChannelRank::kNorm) return scores_by_norm(original_.graph, map);
    if (scales.empty())
      fail(ErrorCode::kInvalidArgument,
           "{} has no batch norm to rank by; exporters fold them away. Rank by norm, or export the model with "
           "do_constant_folding=False",
           quote(original_.name));
    return scores_by_batch_norm(scales, map, scores_by_norm(original_.graph, map));
  }

  std::string why_whole(const ChannelMap& map, const edit::Node& node) const {
    const auto found = map.tensors.find(node.output());
    if (found == map.tensors.end()) return "its channels are tied to groups or to an input that keeps its own";
    for (const int channel : found->second.channels)
      if (!map.pinned_because[channel].empty()) return map.pinned_because[channel];
    return format("the nearest multiple of {} leaves none to remove", options_.multiple);
  }

  void remove_share_of_channels(const BatchNormScales& scales) {
    const ChannelMap map = map_channels(original_.graph, edit::infer_types(original_), excluded_);
    edit::Body& graph = result_.model.graph;
    const KeptChannels kept = remove_channels(
        graph, map, choose_channels(map, rank_channels(map, scales), options_.channels.value(), options_.multiple));
    // A layer that no removal reaches has nothing to make up for.
    std::set<std::string> touched;
    std::vector<Layer> layers;
    for (int i = 0; i < std::ssize(graph.nodes); ++i) {
      const edit::Node& node = graph.nodes[i];
      const bool is_reached =
          std::ranges::any_of(node.inputs, [&](const auto& name) { return touched.contains(name); });
      if (is_reached || kept.contains(node.output())) touched.insert(node.outputs.begin(), node.outputs.end());
      if (!has_weights(graph, node)) continue;
      add_layer(node, output_channels(original_.graph, original_.graph.nodes[i]), output_channels(graph, node),
                kept.contains(node.output()) ? "" : why_whole(map, node));
      const std::optional<Layer> layer = layer_at(graph, i);
      if (layer && is_reached && !excluded_[i]) layers.push_back(*layer);
    }
    require_a_change();
    if (fitted_)
      result_.samples_fitted = refit(original_, result_.model, layers, Pattern::kDense, kept, *fitted_, environment_);
  }

  void measure() {
    edit::InputSizes sizes;
    if (trial_)
      for (const auto& [name, tensor] : trial_->items[0].read()) sizes[name] = tensor.shape();
    const edit::Types types = edit::infer_types(original_, sizes);
    result_.before = cost_of(original_.graph, types);
    result_.after = cost_of(result_.model.graph, edit::infer_types(result_.model, sizes));
    for (const Layer& layer : two_four_) {
      result_.after.parameters -= layer.groups * layer.outputs * layer.depth() / 2;
      if (result_.after.operations)
        *result_.after.operations -= operations_of(original_.graph.nodes[layer.node], types).value_or(0) / 2;
    }
    if (!trial_) return;
    result_.error = output_error(original_, result_.model, changed_, *trial_, environment_);
    // Random inputs say little of real ones, unless nothing changes at all.
    constexpr double kRounding = 1e-4;
    result_.needs_fine_tuning =
        result_.error->error > (result_.samples_held_out > 0 ? kHarmlessPruningError : kRounding);
  }

  edit::Model original_;
  const PruneOptions& options_;
  const BuildEnvironment& environment_;
  std::vector<bool> excluded_;
  std::optional<Samples> fitted_, trial_;
  std::vector<Layer> two_four_;
  std::vector<std::string> changed_;
  PrunedModel result_;
};

}  // namespace
}  // namespace pruning

PrunedModel prune_model(const SourceModel& source, const std::optional<Samples>& samples, const PruneOptions& options,
                        const BuildEnvironment& environment) {
  if (options.channels && !(*options.channels > 0 && *options.channels < 1))
    fail(ErrorCode::kInvalidArgument, "the share of channels to remove is between 0 and 1, not {}", *options.channels);
  if (options.multiple < 1)
    fail(ErrorCode::kInvalidArgument, "channels cannot be kept in multiples of {}", options.multiple);
  return pruning::Pruner(edit::load_model(source), options, environment).run(samples);
}

}  // namespace tenon
