#include "measure/verification.h"

#include <algorithm>
#include <cmath>

#include "base/sparse_status.h"
#include "compiler/check/decisions.h"
#include "compiler/check/name_patterns.h"
#include "compiler/check/taming.h"
#include "compiler/check/trial_inputs.h"
#include "compiler/check/widening.h"
#include "cpu/cpu.h"
#include "driver/device.h"
#include "passes/passes.h"
#include "runtime/engine.h"

namespace tenon {
namespace {

/// On a GPU each is a build.
constexpr int kMostPrunings = 16;

TensorMap run_reference(Graph graph, const TensorMap& inputs) {
  optimize(graph);
  apply_precision(graph, Precision::kFp32);
  TensorMap outputs = cpu::run(graph, inputs);
  check_sparse_status(outputs);
  return outputs;
}

class Verifier {
 public:
  Verifier(Graph imported, const BuildRequest& request, const VerificationOptions& options)
      : request_(request),
        site_{request.environment.device, request.environment},
        imported_(std::move(imported)),
        network_(prepared(imported_, request.options)),
        inputs_(trial_inputs(imported_, options.inputs)),
        reference_(run_reference(imported_, inputs_)),
        tolerance_(options.tolerance ? *options.tolerance : tolerance_for(imported_, network_, request.options)) {}

  /// With `is_as_built`, the graph is the very one of the file's plans.
  Verification run(const ModelFile& file, bool is_as_built) const {
    warn_of_reference();
    const bool runs_file = file.engine && site_.device && is_as_built;
    const TensorMap outputs = runs_file ? run_file(file) : run_prepared(network_, inputs_, request_.options, site_);
    const OutputErrors errors = errors_of(outputs, reference_);
    const LayerChecks checks = check_layers(network_, inputs_, run_probed(network_, inputs_, request_.options, site_));
    Verification result = {.tolerance = tolerance_,
                           .matches = worst_of(errors) <= tolerance_,
                           .widened = request_.options.widened,
                           .layers = checks.layers};
    for (const auto& [name, id] : imported_.outputs)
      result.outputs.push_back({name, errors.at(name), errors.at(name) <= tolerance_, outputs.at(name)});
    if (result.matches) return result;

    if (runs_file) {
      // The layers are those of a new build, so they say nothing of a fault that only the file has.
      const double error = worst_of(errors_of(run_prepared(network_, inputs_, request_.options, site_), reference_));
      if (error <= tolerance_) {
        result.cure = {request_.options.layer_precisions, error};
        return result;
      }
    }
    const std::vector<int> implicated = implicated_layers(checks, errors, tolerance_);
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
    result.error_around_decisions = error_around_decisions();
    result.cure = find_cure();
    return result;
  }

 private:
  TensorMap run_file(const ModelFile& file) const {
    const EngineFile engine = engine_for_device(file, request_);
    return gpu_executor(engine_from_file(engine, site_.device.value(), {.checks_faults = false}))->run(inputs_);
  }

  void warn_of_reference() const {
    for (const auto& [name, tensor] : reference_) {
      if (std::ranges::all_of(to_doubles(tensor), [](double value) { return std::isfinite(value); })) continue;
      if (!request_.environment.notice) continue;
      request_.environment.notice(
          format("the reference itself has NaN or infinities in {}. If it should not, give real inputs with --inputs",
                 quote(name)));
    }
  }

  std::optional<double> error_around_decisions() const {
    const Decisions decisions(imported_);
    if (decisions.empty()) return std::nullopt;
    const TensorMap reference = run_reference(decisions.exposed(), inputs_), judged = decisions.judged(reference);
    if (judged.empty()) return std::nullopt;
    const Graph network = prepared(decisions.pinned(reference), request_.options);
    return worst_of(errors_of(run_prepared(network, inputs_, request_.options, site_), judged));
  }

  /// As flags, which are tried as they will be printed.
  std::optional<Cure> find_cure() const {
    const NodeNames all_nodes = all_origins(imported_);
    const auto options_with = [&](const NodeNames& nodes) {
      BuildOptions options = request_.options;
      for (std::string& pattern : patterns_for(nodes, all_nodes))
        options.layer_precisions.push_back({std::move(pattern), Precision::kFp32});
      return options;
    };
    const Widening found =
        find_widening({imported_, inputs_, reference_, tolerance_, site_, options_with, kMostPrunings});
    if (found.error > tolerance_) return std::nullopt;
    return Cure{options_with(found.nodes).layer_precisions, found.error};
  }

  const BuildRequest& request_;
  const TrialSite site_;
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
  Graphs graphs = import_graphs(file, request);
  if (file.model) {
    if (!options.inputs.empty()) request.check.probes = {options.inputs};
    request.options.widened = widened_by_check(file, graphs, request);
  }
  // What is verified is the engine as it is.
  request.check.why_not = "it was built to be verified";
  Graph& imported = graphs.programs.front().graph;
  const bool is_random = fix_seeds(imported);
  return Verifier(std::move(imported), request, options).run(file, !is_random);
}

}  // namespace tenon
