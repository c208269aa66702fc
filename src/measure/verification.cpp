#include "measure/verification.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/sparse_status.h"
#include "compiler/check/name_patterns.h"
#include "compiler/check/probe.h"
#include "compiler/check/trial_inputs.h"
#include "cpu/cpu.h"
#include "driver/device.h"
#include "ir/host_steps.h"
#include "passes/passes.h"
#include "runtime/engine.h"

namespace tenon {
namespace {

/// Each costs two builds. An overflow takes one or two, and a search backwards doubles its reach each time.
constexpr int kMostTrials = 12;

Graph prepared(Graph graph, const BuildOptions& options) {
  prepare_network(graph, options);
  return graph;
}

/// Keeping layers in float32 does not tighten it, or a cure could fail by the very check that found it.
double tolerance_for(const Graph& imported, const Graph& network, BuildOptions options) {
  if (options.layer_precisions.empty()) return default_tolerance(network);
  options.layer_precisions.clear();
  return std::max(default_tolerance(network), default_tolerance(prepared(imported, options)));
}

TensorMap run_reference(Graph graph, const TensorMap& inputs) {
  optimize(graph);
  apply_precision(graph, Precision::kFp32);
  TensorMap outputs = cpu::run(graph, inputs);
  check_sparse_status(outputs);
  return outputs;
}

void add_all_origins(const Graph& graph, std::set<std::string>& origins) {
  for (const Node& node : graph.nodes) {
    origins.insert(node.origins.begin(), node.origins.end());
    for (const Graph* body : bodies_of(node)) add_all_origins(*body, origins);
  }
}

double worst_error(const std::vector<OutputCheck>& outputs) {
  return std::ranges::max(outputs, {}, &OutputCheck::error).error;
}

/// The layers from which an error above the tolerance leads, unbroken, to an output that does not match. Ascending.
/// That leaves out a fault which later layers heal, such as a mask that becomes infinite.
std::vector<int> implicated_layers(const LayerChecks& checks, const std::vector<OutputCheck>& outputs,
                                   double tolerance) {
  const auto error = [&](int layer) { return checks.layers[layer].error; };
  std::set<int> found;
  const auto add_spoilt = [&](const std::vector<int>& layers) {
    for (const int layer : layers)
      if (error(layer) > tolerance) found.insert(layer);
  };
  for (const OutputCheck& output : outputs) {
    const std::vector<int>& holders = checks.behind_output.at(output.name);
    if (output.matches || holders.empty()) continue;
    add_spoilt(holders);
    // The output may be the one bad part of a tensor that is right as a whole.
    found.insert(std::ranges::max(holders, {}, error));
  }
  for (int layer = static_cast<int>(checks.layers.size()); layer-- > 0;)
    if (found.contains(layer)) add_spoilt(checks.layers[layer].sources);
  return {found.begin(), found.end()};
}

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

  const std::set<std::string>& nodes() const { return nodes_; }

 private:
  std::set<std::string> nodes_;
  int reach_ = 1;
};

class Verifier {
 public:
  Verifier(const ModelFile& file, const BuildRequest& request, const VerificationOptions& options)
      : request_(request),
        imported_(std::move(import_graphs(file, request).programs.front().graph)),
        network_(prepared(imported_, request.options)),
        inputs_(trial_inputs(imported_, options.inputs)),
        reference_(run_reference(imported_, inputs_)),
        tolerance_(options.tolerance ? *options.tolerance : tolerance_for(imported_, network_, request.options)) {}

  Verification run(const ModelFile& file) const {
    warn_of_reference();
    const bool runs_file = file.engine && request_.environment.device;
    Verification result = {.tolerance = tolerance_,
                           .outputs = runs_file ? compare(open_executor(file, request_)->run(inputs_))
                                                : try_network(network_, request_.options)};
    result.matches = worst_error(result.outputs) <= tolerance_;
    const LayerChecks checks = look_inside(network_, request_.options);
    result.layers = checks.layers;
    if (result.matches) return result;

    if (runs_file) {
      // The layers are those of a new build, so they say nothing of a fault that only the file has.
      const double error = worst_error(try_network(network_, request_.options));
      if (error <= tolerance_) {
        result.cure = {request_.options.layer_precisions, error};
        return result;
      }
    }
    const std::vector<int> implicated = implicated_layers(checks, result.outputs, tolerance_);
    if (!implicated.empty()) {
      LayerCheck& first = result.layers[implicated.front()];
      if (first.fault == Fault::kNone)
        first.fault = first.own_error > tolerance_ ? Fault::kInaccurate : Fault::kAmplifies;
      // With no error in any layer, the fault lies in how the graph was rewritten.
      if (first.error > 0)
        result.culprit = implicated.front();
      else
        first.fault = Fault::kNone;
    }
    result.cure = find_cure(checks, result.outputs);
    return result;
  }

 private:
  void announce(std::string_view message) const {
    if (request_.environment.notice) request_.environment.notice(message);
  }

  void warn_of_reference() const {
    for (const auto& [name, tensor] : reference_) {
      if (std::ranges::all_of(to_doubles(tensor), [](double value) { return std::isfinite(value); })) continue;
      announce(
          format("the reference itself has NaN or infinities in {}. If it should not, give real inputs with --inputs",
                 quote(name)));
    }
  }

  std::vector<OutputCheck> compare(const TensorMap& outputs) const {
    std::vector<OutputCheck> checks;
    for (const NamedValue& output : imported_.outputs) {
      const double error = error_of(outputs.at(output.name), reference_.at(output.name));
      checks.push_back({output.name, error, error <= tolerance_, outputs.at(output.name)});
    }
    return checks;
  }

  std::vector<OutputCheck> try_network(const Graph& network, const BuildOptions& options) const {
    return compare(run_prepared(network, inputs_, options, request_.environment));
  }

  LayerChecks look_inside(const Graph& network, const BuildOptions& options) const {
    return check_layers(network, inputs_, run_probed(network, inputs_, options, request_.environment));
  }

  std::optional<Cure> find_cure(LayerChecks checks, std::vector<OutputCheck> outputs) const {
    std::set<std::string> all_nodes;
    add_all_origins(imported_, all_nodes);
    Promotion promotion;
    for (int trial = 0; trial < kMostTrials; ++trial) {
      if (!promotion.grow(checks.layers, implicated_layers(checks, outputs, tolerance_))) break;
      announce(format("trying {} of the model's {} nodes in fp32", promotion.nodes().size(), all_nodes.size()));
      BuildOptions options = request_.options;
      for (std::string& pattern : patterns_for(promotion.nodes(), all_nodes))
        options.layer_precisions.push_back({std::move(pattern), Precision::kFp32});
      const Graph network = prepared(imported_, options);
      outputs = try_network(network, options);
      if (worst_error(outputs) <= tolerance_) return Cure{options.layer_precisions, worst_error(outputs)};
      checks = look_inside(network, options);
    }
    return std::nullopt;
  }

  const BuildRequest& request_;
  const Graph imported_;
  const Graph network_;
  const TensorMap inputs_;
  const TensorMap reference_;
  const double tolerance_;
};

}  // namespace

Verification verify_engine(const ModelFile& file, BuildRequest request, const VerificationOptions& options) {
  if (file.model) request.options.import.known_inputs = options.inputs;
  if (file.engine && request.environment.device) {
    // Trials use the kinds of kernel that the engine's own plan has.
    if (const std::optional<int> plan = best_plan(*file.engine, device_info(*request.environment.device)))
      request.environment.architectures = {file.engine->plan_outline(*plan).arch};
  }
  return Verifier(file, request, options).run(file);
}

}  // namespace tenon
