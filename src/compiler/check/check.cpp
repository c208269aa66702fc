#include "compiler/check/check.h"

#include "compiler/build_options.h"
#include "compiler/check/checker.h"
#include "compiler/check/given_probes.h"
#include "compiler/check/verdict.h"

namespace tenon {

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
    verdict.record = checker.give_up(error, probes.empty());
    lasts = error.code() == ErrorCode::kUnsupported || error.code() == ErrorCode::kInvalidArgument;
  }
  verdict.widened = checker.widened();
  std::vector<Plan> plans = needs_plans ? checker.plans() : std::vector<Plan>();
  if (lasts) cache.put(key, save_verdict(verdict));
  announce_verdict(verdict, checker.imported(), options, environment);
  return {std::move(plans), std::move(verdict.widened), std::move(verdict.record)};
}

}  // namespace tenon
