#include "compiler/check/checker.h"

#include <algorithm>
#include <cmath>

#include "base/sparse_status.h"
#include "compiler/check/decisions.h"
#include "compiler/check/overflow.h"
#include "compiler/check/taming.h"
#include "compiler/check/trial_inputs.h"
#include "compiler/plan_target.h"
#include "driver/device.h"
#include "ir/host_steps.h"
#include "passes/first_rows.h"
#include "passes/passes.h"
#include "runtime/engine.h"
#include "runtime/faults.h"

namespace tenon {
namespace {

// How much of a batch is judged. Seeded rows are all alike, and real ones are not.
constexpr double kSeededWork = 20 * kGigaOperations, kGivenWork = 80 * kGigaOperations;
/// For all the runs that leave out layers which are not needed.
constexpr double kPruningWork = 2000 * kGigaOperations;
constexpr int kFewestPrunings = 8, kMostPrunings = 200, kPruningsOnGpu = 16;
constexpr int kMostOverflows = 8, kMostSmoothings = 2;
/// Of the tolerance. Plain rounding through a deep network stays below it.
constexpr double kTellingShare = 0.4;
/// The factor by which widening every layer must lessen the error. A search that cannot meet the tolerance stops within
/// it.
constexpr double kWorthWideningAll = 3;

bool has_nan(const TensorMap& tensors) {
  return std::ranges::any_of(tensors, [](const auto& entry) {
    return entry.second.dtype() == DType::kF32 &&
           std::ranges::any_of(entry.second.template elements<float>(), [](float value) { return std::isnan(value); });
  });
}

/// Whether it has floats and none of them is finite, so that any engine would agree with it.
bool proves_nothing(const TensorMap& reference) {
  bool has_floats = false;
  for (const auto& [name, tensor] : reference) {
    if (!is_float(tensor.dtype()) || tensor.count() == 0) continue;
    if (std::ranges::any_of(to_doubles(tensor), [](double value) { return std::isfinite(value); })) return false;
    has_floats = true;
  }
  return has_floats;
}

/// Such as sound, whose spectrum falls by orders of magnitude where that of noise is flat.
bool has_waveform(const TensorMap& inputs) {
  constexpr int64_t kFewestSamples = 2048;
  return std::ranges::any_of(inputs, [](const auto& entry) {
    const std::vector<int64_t>& shape = entry.second.shape();
    const auto is_large = [](int64_t size) { return size > 8; };
    const auto lines = std::span(shape).subspan(shape.size() > 1 ? 1 : 0);
    return is_float(entry.second.dtype()) && std::ranges::count_if(lines, is_large) == 1 &&
           std::ranges::max(lines) >= kFewestSamples;
  });
}

bool is_empty(const TensorMap& reference) {
  return std::ranges::all_of(reference, [](const auto& entry) { return entry.second.count() == 0; });
}

void add_tf32_products(const Graph& network, NodeNames& nodes) {
  for (const Node& node : network.nodes) {
    if (product_of(node).multiply == Multiply::kTf32) nodes.insert(node.origins.begin(), node.origins.end());
    for (const Graph* body : bodies_of(node)) add_tf32_products(*body, nodes);
  }
}

[[noreturn]] void cannot_check(std::string_view why) { fail(ErrorCode::kUnsupported, "{}", why); }

}  // namespace

/// One probe, and what the engine should make of it.
struct Checker::Exam {
  Probe probe;
  Graph graph;  ///< Imported, but cut to the probe's rows and with its decisions pinned.
  TensorMap reference;
  bool suits_plan = false;  ///< The judged tensors are the first rows of the engine's own outputs.
};

TrialSite site_of_check(const BuildEnvironment& environment) {
  TrialSite site = {.environment = environment};
  site.environment.device.reset();
  site.environment.notice = nullptr;
  site.environment.source_folder.clear();
  if (!environment.device) return site;
  for (const std::string& arch : architectures_of(environment)) {
    if (site.device || !runs_here(arch, environment)) continue;
    site.device = environment.device;
    site.environment.architectures = {arch};
  }
  return site;
}

Checker::Checker(std::vector<NamedGraph> graphs, BuildOptions options, const BuildEnvironment& environment,
                 double most_work)
    : environment_(environment),
      most_work_(most_work),
      site_(site_of_check(environment)),
      imported_(std::move(graphs.front().graph)),
      imported_remarks_(graphs.front().remarks),
      options_(std::move(options)),
      programs_(std::move(graphs)) {
  for (NamedGraph& stage : std::span(programs_).subspan(1)) optimize(stage.graph);
  prepare();
}

void Checker::prepare() {
  NamedGraph& network = programs_.front();
  network.graph = imported_;
  network.remarks = imported_remarks_;
  prepare_program(network, options_);
  plans_.clear();
}

bool Checker::widen(const NodeNames& more) {
  const size_t before = options_.widened.size();
  options_.widened.insert(more.begin(), more.end());
  if (options_.widened.size() > before) prepare();
  return options_.widened.size() > before;
}

const std::vector<Plan>& Checker::plans() {
  if (plans_.empty()) plans_ = compile_prepared(programs_, options_, environment_);
  return plans_;
}

CheckRecord Checker::check(const std::vector<TensorMap>& probes) {
  tolerance_ = tolerance_for(imported_, programs_.front().graph, options_);
  CheckRecord record = {.is_seeded = probes.empty(), .tolerance = tolerance_};
  if (site_.device) record.gpu = device_info(*site_.device).name, record.arch = site_.environment.architectures.front();
  if (probes.empty()) record.error = check_seeded();
  Graph tamed = imported_;
  const Graph& graph = fix_seeds(tamed) ? tamed : imported_;
  double work = 0;
  bool is_judged = probes.empty();
  for (const TensorMap& inputs : probes) {
    if (work <= kGivenWork / 2) {
      const Exam exam = set_exam(graph, probe_within(graph, inputs, kGivenWork));
      if (proves_nothing(exam.reference)) continue;
      is_judged = true;
      record.error = std::max(record.error, pass(exam, inputs));
      work += exam.probe.work;
    } else if (site_.device) {
      run_plan(inputs);  // Past the budget for references, an overflow is still found.
    }
  }
  if (!is_judged) cannot_check("the given inputs give no finite result even in fp32");
  return record;
}

CheckRecord Checker::give_up(const Error& error, bool is_seeded) {
  const bool rounds = default_tolerance(programs_.front().graph) > default_tolerance({});
  if (options_.precision == Precision::kTf32) {
    NodeNames products;
    add_tf32_products(programs_.front().graph, products);
    widen(products);
  }
  return {.why_not = error.code() == ErrorCode::kUnsupported
                         ? error.what()
                         : format("{} inputs did not run: {}", is_seeded ? "seeded" : "the given", error.what()),
          .is_owed = rounds};
}

double Checker::check_seeded() {
  Graph tamed = imported_;
  const bool is_random = fix_seeds(tamed);
  const Graph& graph = limit_loops(tamed) || is_random ? tamed : imported_;
  Probe probe = seeded_probe(graph, kSeededWork);
  Exam exam;
  try {
    exam = set_exam(graph, probe);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidArgument) throw;
  }
  if (has_nan(exam.reference) || is_empty(exam.reference)) {
    // A logarithm, a root, a scale or a size wants positive numbers.
    for (const auto& [name, id] : graph.inputs)
      if (is_float(graph[id].dtype))
        probe.inputs[name] = random_tensor(graph[id].dtype, probe.inputs[name].shape(), id, 0.1, 1);
    exam = set_exam(graph, probe);
    if (has_nan(exam.reference)) cannot_check("seeded inputs give NaN even in fp32");
    if (is_empty(exam.reference)) cannot_check("seeded inputs give empty outputs");
  }
  double worst = 0;
  for (int smoothings = 0;; ++smoothings) {
    const size_t widened_before = options_.widened.size();
    const double error = pass(exam, exam.probe.inputs);
    worst = std::max(worst, error);
    // A model that magnifies rounding does so more, and in other layers, on data that is unlike noise.
    const bool magnifies = options_.widened.size() > widened_before || error > tolerance_ * kTellingShare;
    if (!(magnifies || has_waveform(probe.inputs)) || error > tolerance_ || smoothings == kMostSmoothings) return worst;
    probe.inputs = smoothed(probe.inputs);
    exam = set_exam(graph, probe);
    if (has_nan(exam.reference)) return worst;
  }
}

Checker::Exam Checker::set_exam(const Graph& graph, Probe probe) {
  const Decisions decisions(first_rows(graph, probe.rows));
  Exam exam = {.probe = std::move(probe), .suits_plan = decisions.empty() && &graph == &imported_};
  const TensorMap& inputs = exam.probe.inputs;
  TensorMap outputs;
  if (exam.probe.work <= most_work_) {
    // What overflows is widened before anything is compiled, and even if no output suffers: the run would fail.
    for (int scan = 0; scan < kMostOverflows; ++scan) {
      ExactRun run = run_exactly(exam.suits_plan ? first_rows(programs_.front().graph, exam.probe.rows)
                                                 : prepared(decisions.exposed(), options_),
                                 inputs);
      outputs = std::move(run.outputs);
      NodeNames overflowing;
      for (const auto& [name, magnitude] : run.large_halves)
        if (magnitude > kLargestHalf) overflowing.insert(name);
      if (!widen(overflowing)) break;
    }
  } else if (site_.device) {
    const BuildOptions exact = {.precision = Precision::kFp32, .kernels = options_.kernels};
    outputs = run_prepared(prepared(decisions.exposed(), exact), inputs, exact, site_);
  } else if (std::isinf(exam.probe.work)) {
    cannot_check("there is no GPU, and the CPU cannot run its plugins");
  } else {
    cannot_check(format("there is no GPU, and one probe would take the CPU {:.0f} G operations, of {:.0f} G allowed",
                        exam.probe.work / kGigaOperations, most_work_ / kGigaOperations));
  }
  check_sparse_status(outputs);
  exam.graph = decisions.pinned(outputs);
  exam.reference = decisions.judged(outputs);
  if (exam.reference.empty()) cannot_check("all its outputs follow from choices made in a loop or a branch");
  return exam;
}

TensorMap Checker::run_plan(const TensorMap& inputs) {
  for (int overflows = 0;; ++overflows) {
    const Plan& plan = *std::ranges::find(plans(), site_.environment.architectures.front(), &Plan::arch);
    const int device = site_.device.value();
    try {
      return Context(engine_from_plan(plan, device)).run(inputs);
    } catch (const Overflow& overflow) {
      const std::optional<NodeNames> cure = overflows < kMostOverflows
                                                ? widened_after_overflow(imported_, options_, overflow.origins, inputs)
                                                : std::nullopt;
      if (!cure) return Context(engine_from_plan(plan, device, {.checks_faults = false})).run(inputs);
      widen(*cure);
    }
  }
}

double Checker::mark(const Exam& exam, const TensorMap& whole_inputs) {
  const TensorMap& inputs = exam.probe.inputs;
  const auto is_whole = [&](const auto& input) { return input.second.shape() == whole_inputs.at(input.first).shape(); };
  // The rows that are not judged may still overflow.
  if (site_.device && &whole_inputs != &inputs && !(exam.suits_plan && std::ranges::all_of(inputs, is_whole)))
    run_plan(whole_inputs);
  if (!site_.device || !exam.suits_plan) {
    Graph network =
        exam.suits_plan ? first_rows(programs_.front().graph, exam.probe.rows) : prepared(exam.graph, options_);
    return worst_of(errors_of(run_prepared(std::move(network), inputs, options_, site_), exam.reference));
  }
  TensorMap outputs = run_plan(inputs);
  if (exam.probe.rows < fixed_batch(imported_))
    for (auto& [name, tensor] : outputs) tensor = first_rows(tensor, exam.reference.at(name).shape());
  return worst_of(errors_of(outputs, exam.reference));
}

double Checker::pass(const Exam& exam, const TensorMap& whole_inputs) {
  double error = mark(exam, whole_inputs);
  const auto search = [&](std::optional<int> device, double tolerance, int most_prunings) {
    if (error <= tolerance_) return;
    const auto options_with = [&](const NodeNames& nodes) {
      BuildOptions options = options_;
      options.widened.insert(nodes.begin(), nodes.end());
      return options;
    };
    const Widening found = find_widening({exam.graph,
                                          exam.probe.inputs,
                                          exam.reference,
                                          tolerance,
                                          {device, site_.environment},
                                          options_with,
                                          most_prunings,
                                          exam.probe.work <= most_work_});
    if (widen(found.nodes)) error = mark(exam, whole_inputs);
  };
  // The CPU's trials compile nothing, so it searches first even beside a GPU. That rounds in another order, and may
  // need more room; or the fault may lie in a kernel.
  if (exam.probe.work <= most_work_) {
    const auto prunings =
        static_cast<int>(std::clamp<double>(kPruningWork / exam.probe.work, kFewestPrunings, kMostPrunings));
    search(std::nullopt, tolerance_, prunings);
    if (site_.device) search(std::nullopt, tolerance_ / 2, prunings);
  }
  if (site_.device) search(site_.device, tolerance_, kPruningsOnGpu);
  if (error <= tolerance_) return error;
  // The trials' kernels are not the plan's, so their cure may fail it. No engine is left far worse than fp32 would be.
  BuildOptions widest = options_;
  widest.widened.merge(all_origins(imported_));
  const TensorMap best = run_prepared(prepared(exam.graph, widest), exam.probe.inputs, widest, site_);
  const double least = worst_of(errors_of(best, exam.reference));
  if (error > kWorthWideningAll * least && widen(widest.widened)) error = mark(exam, whole_inputs);
  return error;
}

}  // namespace tenon
