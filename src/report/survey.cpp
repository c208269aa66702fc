#include "report/survey.h"

#include <algorithm>
#include <numeric>

#include "compiler/check/trial_inputs.h"
#include "driver/device.h"
#include "measure/benchmark.h"

namespace tenon::report {
namespace {

int choose_plan(const EngineFile& engine, const std::string& arch, std::optional<int> device) {
  if (engine.plan_count() == 0)
    fail(ErrorCode::kInvalidArgument, "{} has no plan to show. Give it to `tenon build` first.", quote(engine.name()));
  if (arch.empty()) return device ? best_plan(engine, device_info(*device)).value_or(0) : 0;
  std::vector<std::string> names;
  for (int plan = 0; plan < engine.plan_count(); ++plan) {
    names.push_back(engine.plan_outline(plan).arch);
    if (names.back() == arch || names.back() == arch + "a") return plan;
  }
  fail(ErrorCode::kInvalidArgument, "{} has no plan for {}. Choose one of {}.", quote(engine.name()), quote(arch),
       join(names, ", ", quote));
}

}  // namespace

double Survey::lost_us(int step) const {
  return std::max(0.0, step_us[step] - roofline_us(network().steps[step].info, peaks));
}

std::vector<int> Survey::by_time_lost() const {
  std::vector<int> steps(step_us.size());
  std::iota(steps.begin(), steps.end(), 0);
  std::ranges::stable_sort(steps, std::greater(), [&](int step) { return lost_us(step); });
  return steps;
}

Survey survey_engine(const EngineFile& engine, const std::string& arch, std::optional<int> device, int iterations) {
  const int index = choose_plan(engine, arch, device);
  Survey survey = {engine.name(), engine.written_by(), engine.plan_outline(index), engine.constant_bytes(index)};
  if (device && !why_not_fit(survey.plan, device_info(*device)).empty()) device.reset();
  survey.peaks = peaks_of(survey.plan.arch, device);
  if (!device) return survey;

  Context context(engine_from_plan(engine.plan(index), *device));
  PortBuffers buffers = upload_ports(context, random_inputs(survey.network().signature, {}));
  std::vector<double> run_ms = time_runs(context, buffers, {.iterations = iterations});
  std::ranges::sort(run_ms);
  survey.run_us = 1000 * percentile(run_ms, 50);
  for (const double ms : time_steps(context, buffers, {.iterations = iterations})) survey.step_us.push_back(1000 * ms);
  return survey;
}

}  // namespace tenon::report
