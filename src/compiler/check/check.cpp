#include "compiler/check/check.h"

#include <algorithm>

#include "base/hash.h"
#include "base/version.h"
#include "compiler/build_options.h"
#include "compiler/check/checker.h"
#include "compiler/check/given_probes.h"
#include "compiler/check/overflow.h"
#include "compiler/check/verdict.h"
#include "driver/device.h"

namespace tenon {
namespace {

/// All that a verdict depends on.
std::string verdict_key(const SourceModel& source, const BuildOptions& options, const TrialSite& site,
                        const std::vector<TensorMap>& probes) {
  std::string text = format("{} {}\n", version(), save_build_options(options));
  if (site.device) text += format("{} {}\n", device_info(*site.device).name, site.environment.architectures.front());
  const auto add_tensors = [&](const TensorMap& tensors) {
    for (const auto& [name, tensor] : tensors)
      text += format("{} {} {}\n", name, describe(tensor), checksum({tensor.data(), tensor.size_bytes()}));
    text += '\n';
  };
  text += format("{}\n", checksum(source.onnx.span()));
  for (const auto& [location, bytes] : source.external_data)
    text += format("{} {}\n", location, checksum(bytes.span()));
  add_tensors(options.import.known_inputs);
  std::ranges::for_each(probes, add_tensors);
  return content_key(text);
}

void announce_verdict(const Verdict& verdict, const Graph& imported, const BuildOptions& options,
                      const BuildEnvironment& environment) {
  if (!environment.notice) return;
  const CheckRecord& record = verdict.record;
  NodeNames added = verdict.widened;
  std::erase_if(added, [&](const std::string& name) { return options.widened.contains(name); });
  if (!added.empty()) {
    environment.notice(format("the precision check keeps {} in fp32, where {} would spoil the results",
                              describe_nodes(added, imported),
                              is_8_bit(options.precision) ? "fp16" : name_of(options.precision)));
  }
  if (!record.why_not.empty()) {
    environment.notice("the precision was not checked: " + record.why_not);
  } else if (!record.passed()) {
    environment.notice(
        format("on {} inputs the results differ from fp32's (error {}, of {:g} allowed), and widening {} "
               "does not cure that. `tenon verify` names the first wrong layer",
               record.is_seeded ? "seeded" : "the given", error_text(record.error), record.tolerance,
               options.layer_precisions.empty() ? "layers" : "the layers that no layer precision names"));
  }
}

}  // namespace

CheckedPlans compile_and_check(const SourceModel& source, std::vector<NamedGraph> graphs, const BuildOptions& options,
                               const BuildEnvironment& environment, const CheckOptions& check, bool needs_plans) {
  const auto compiled = [&](Verdict verdict) {
    BuildOptions settled = options;
    settled.widened = verdict.widened;
    return CheckedPlans{needs_plans ? compile(std::move(graphs), settled, environment) : std::vector<Plan>(),
                        std::move(verdict.widened), std::move(verdict.record)};
  };
  if (!check.why_not.empty()) return compiled({options.widened, {.why_not = check.why_not}});
  const std::vector<TensorMap> probes = fitted_probes(graphs.front().graph, check);
  if (options.precision == Precision::kFp32 && options.layer_precisions.empty())
    return compiled({{}, {.why_not = "fp32 needs no check"}});

  const Cache cache = cache_named(environment, "checks");
  const std::string key = verdict_key(source, options, site_of_check(environment), check.probes);
  if (const std::optional<Verdict> verdict = read_verdict(cache.get(key).value_or(""))) {
    announce_verdict(*verdict, graphs.front().graph, options, environment);
    return compiled(*verdict);
  }

  Checker checker(std::move(graphs), options, environment);
  Verdict verdict;
  bool lasts = true;
  try {
    verdict.record = checker.check(probes);
  } catch (const Error& error) {
    // A model may refuse made-up data in many ways. A fault of the build itself comes again below.
    verdict.record.why_not =
        error.code() == ErrorCode::kUnsupported
            ? error.what()
            : format("{} inputs did not run: {}", probes.empty() ? "seeded" : "the given", error.what());
    lasts = error.code() == ErrorCode::kUnsupported || error.code() == ErrorCode::kInvalidArgument;
  }
  verdict.widened = checker.widened();
  std::vector<Plan> plans = needs_plans ? checker.plans() : std::vector<Plan>();
  if (lasts) cache.put(key, save_verdict(verdict));
  announce_verdict(verdict, checker.imported(), options, environment);
  return {std::move(plans), std::move(verdict.widened), std::move(verdict.record)};
}

}  // namespace tenon
