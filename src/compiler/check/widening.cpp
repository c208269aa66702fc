#include "compiler/check/widening.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "compiler/fusion.h"
#include "ir/host_steps.h"

namespace tenon {
namespace {

/// Each costs two runs. An overflow takes one or two, and a search backwards doubles its reach each time.
constexpr int kMostGrowths = 12;

/// `layer`, and those up to `reach` layers before it.
std::vector<int> with_sources(const std::vector<LayerCheck>& layers, int layer, int reach) {
  std::vector<int> found, distances(layer + 1, reach + 1);
  for (distances[layer] = 0; layer >= 0; --layer) {
    if (distances[layer] > reach) continue;
    found.push_back(layer);
    for (const int source : layers[layer].sources)
      distances[source] = std::min(distances[source], distances[layer] + 1);
  }
  return found;
}

/// The model's nodes to keep in float32, which grow with each failed trial.
class Promotion {
 public:
  /// False if there is nothing left to add.
  bool grow(const std::vector<LayerCheck>& layers, const std::vector<int>& implicated) {
    if (implicated.empty()) return false;
    const size_t before = nodes_.size();
    const auto add = [&](int layer) { nodes_.insert(layers[layer].origins.begin(), layers[layer].origins.end()); };
    for (const int layer : implicated)
      if (layers[layer].exceeds_range || layers[layer].fault != Fault::kNone) add(layer);
    for (; nodes_.size() == before; reach_ *= 2) {
      for (const int layer : with_sources(layers, implicated.front(), reach_)) add(layer);
      if (reach_ > std::ssize(layers)) break;
    }
    return nodes_.size() > before;
  }

  const NodeNames& nodes() const { return nodes_; }

 private:
  NodeNames nodes_;
  int reach_ = 1;
};

/// The model's nodes in one kernel, and whether that rounds anything.
struct Layer {
  NodeNames nodes;
  bool rounds = false;
};

void add_layers(const Graph& network, std::vector<Layer>& layers) {
  const std::vector<int> hosts = find_epilogue_hosts(network);
  const std::vector<bool> stores = find_storing_nodes(network);
  for (size_t i = 0; i < network.nodes.size(); ++i) {
    const Node& node = network.nodes[i];
    for (const Graph* body : bodies_of(node)) add_layers(*body, layers);
    if (!stores[i] || is_host_step(node)) continue;
    const Node& host = hosts[i] >= 0 ? network.nodes[hosts[i]] : node;
    const DType dtype = network[node.output()].dtype;
    Layer layer = {{node.origins.begin(), node.origins.end()},
                   dtype == DType::kF16 || dtype == DType::kBF16 || product_of(host).multiply != Multiply::kExact};
    layer.nodes.insert(host.origins.begin(), host.origins.end());
    layers.push_back(std::move(layer));
  }
}

std::vector<Layer> layers_of(const Graph& network) {
  std::vector<Layer> layers;
  add_layers(network, layers);
  return layers;
}

class Widener {
 public:
  explicit Widener(const WideningSearch& search) : search_(search) {}

  Widening run() {
    const Attempt plain = attempt({});
    if (plain.error <= search_.tolerance) return {{}, plain.error};
    Attempt cured = attempt(all_origins(search_.imported));
    goal_ = cured.error <= search_.tolerance ? search_.tolerance : 1.5 * cured.error;
    if (std::isinf(goal_) || (goal_ > search_.tolerance && plain.error < 2 * goal_)) return {{}, plain.error};
    if (search_.looks_inside) cured = grow(plain).value_or(cured);
    // Other inputs give other errors, so layers are not left out right up to the tolerance.
    goal_ = std::clamp(1.25 * cured.error, goal_ / 2, goal_);
    return prune(plain, cured);
  }

 private:
  struct Attempt {
    NodeNames nodes;
    Graph network;
    OutputErrors errors;
    double error = 0;
  };

  Attempt attempt(NodeNames nodes) {
    const BuildOptions options = search_.options_with(nodes);
    Graph network = prepared(search_.imported, options);
    OutputErrors errors = errors_of(run_prepared(network, search_.inputs, options, search_.site), search_.reference);
    const double error = worst_of(errors);
    return {std::move(nodes), std::move(network), std::move(errors), error};
  }

  void report(int done) const {
    if (search_.site.environment.progress)
      search_.site.environment.progress("trying layers in fp32", done, kMostGrowths + search_.most_prunings);
  }

  /// Adds the layers at fault, and then ever more of those before the first wrong one.
  std::optional<Attempt> grow(Attempt last) {
    Promotion promotion;
    for (int round = 0; round < kMostGrowths; ++round) {
      report(round);
      const BuildOptions options = search_.options_with(last.nodes);
      const LayerChecks checks =
          check_layers(last.network, search_.inputs, run_probed(last.network, search_.inputs, options, search_.site));
      if (!promotion.grow(checks.layers, implicated_layers(checks, last.errors, goal_))) break;
      last = attempt(promotion.nodes());
      if (last.error <= goal_) return last;
    }
    return std::nullopt;
  }

  /// Leaves out runs of layers, and halves each run that turns out to be needed.
  Widening prune(const Attempt& plain, const Attempt& cured) {
    NodeNames rounding;
    for (const Layer& layer : layers_of(plain.network))
      if (layer.rounds) rounding.insert(layer.nodes.begin(), layer.nodes.end());
    std::vector<Layer> layers = layers_of(cured.network);
    for (Layer& layer : layers) {
      std::erase_if(layer.nodes, [&](const std::string& name) { return !cured.nodes.contains(name); });
      layer.rounds = std::ranges::any_of(layer.nodes, [&](const std::string& name) { return rounding.contains(name); });
    }
    std::erase_if(layers, [](const Layer& layer) { return layer.nodes.empty(); });
    // Those that never rounded go first and together, as they are hardly ever needed.
    const size_t exact =
        std::ranges::stable_partition(layers, std::logical_not(), &Layer::rounds).begin() - layers.begin();

    Widening best = {cured.nodes, cured.error};
    std::vector<bool> is_kept(layers.size(), true);
    std::deque<std::pair<size_t, size_t>> runs = {{0, exact}, {exact, layers.size()}};
    for (int trials = 0; !runs.empty() && trials < search_.most_prunings; runs.pop_front()) {
      const auto [first, end] = runs.front();
      NodeNames rest;
      for (size_t i = 0; i < layers.size(); ++i)
        if (is_kept[i] && (i < first || i >= end)) rest.insert(layers[i].nodes.begin(), layers[i].nodes.end());
      double error = rest.empty() ? plain.error : best.error;
      if (!rest.empty() && rest != best.nodes) {
        report(kMostGrowths + trials++);
        error = attempt(rest).error;
      }
      if (error <= goal_) {
        for (size_t i = first; i < end; ++i) is_kept[i] = false;
        best = {std::move(rest), error};
      } else if (end - first > 1) {
        runs.emplace_back((first + end) / 2, end);
        runs.emplace_back(first, (first + end) / 2);
      }
    }
    report(kMostGrowths + search_.most_prunings);
    return best;
  }

  const WideningSearch& search_;
  double goal_ = 0;
};

}  // namespace

NodeNames all_origins(const Graph& graph) {
  NodeNames origins;
  for (const Node& node : graph.nodes) {
    origins.insert(node.origins.begin(), node.origins.end());
    for (const Graph* body : bodies_of(node)) origins.merge(all_origins(*body));
  }
  return origins;
}

Graph prepared(Graph imported, const BuildOptions& options) {
  prepare_network(imported, options);
  return imported;
}

double tolerance_for(const Graph& imported, const Graph& network, BuildOptions options) {
  if (options.layer_precisions.empty() && options.widened.empty()) return default_tolerance(network);
  options.layer_precisions.clear();
  options.widened.clear();
  return std::max(default_tolerance(network), default_tolerance(prepared(imported, options)));
}

OutputErrors errors_of(const TensorMap& outputs, const TensorMap& reference) {
  OutputErrors errors;
  for (const auto& [name, expected] : reference) errors[name] = error_of(outputs.at(name), expected);
  return errors;
}

double worst_of(const OutputErrors& errors) {
  double worst = 0;
  for (const auto& [name, error] : errors) worst = std::max(worst, error);
  return worst;
}

std::vector<int> implicated_layers(const LayerChecks& checks, const OutputErrors& errors, double tolerance) {
  const auto error = [&](int layer) { return checks.layers[layer].error; };
  std::set<int> found;
  const auto add_spoilt = [&](const std::vector<int>& layers) {
    for (const int layer : layers)
      if (error(layer) > tolerance) found.insert(layer);
  };
  for (const auto& [name, output_error] : errors) {
    const std::vector<int>& holders = checks.behind_output.at(name);
    if (output_error <= tolerance || holders.empty()) continue;
    add_spoilt(holders);
    // The output may be the one bad part of a tensor that is right as a whole.
    found.insert(std::ranges::max(holders, {}, error));
  }
  for (int layer = static_cast<int>(checks.layers.size()); layer-- > 0;)
    if (found.contains(layer)) add_spoilt(checks.layers[layer].sources);
  return {found.begin(), found.end()};
}

Widening find_widening(const WideningSearch& search) { return Widener(search).run(); }

}  // namespace tenon
