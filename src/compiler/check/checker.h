#pragma once

#include "compiler/check/record.h"
#include "compiler/check/widening.h"
#include "compiler/check/work.h"

namespace tenon {

/// The GPU that can run one of the build's plans, with that plan's architecture and no tuning; or else the CPU.
TrialSite site_of_check(const BuildEnvironment& environment);

/// A build whose set of widened nodes grows as probes are run.
class Checker {
 public:
  /// `most_work` is what the CPU may do for one run.
  Checker(std::vector<NamedGraph> graphs, BuildOptions options, const BuildEnvironment& environment,
          double most_work = kMostWork);

  const Graph& imported() const { return imported_; }
  const NodeNames& widened() const { return options_.widened; }
  /// Compiled once for each set of widened nodes.
  const std::vector<Plan>& plans();

  /// `probes` are whole and valid. With none, it seeds one. Throws whatever a probe's run does.
  CheckRecord check(const std::vector<TensorMap>& probes);
  /// The record after `check` has thrown. At tf32, which is the default, the products become exact.
  CheckRecord give_up(const Error& error, bool is_seeded);

 private:
  struct Exam;

  void prepare();
  bool widen(const NodeNames& more);
  /// `graph` is `imported_` itself, or a tamed copy.
  Exam set_exam(const Graph& graph, Probe probe);
  double check_seeded();
  /// Widens until the exam is passed, if it can be, and gives the error then. `mark` only gives the error.
  double pass(const Exam& exam, const TensorMap& whole_inputs);
  double mark(const Exam& exam, const TensorMap& whole_inputs);
  TensorMap run_plan(const TensorMap& inputs);

  const BuildEnvironment& environment_;
  const double most_work_;
  const TrialSite site_;
  const Graph imported_;
  const std::map<std::string, std::string> imported_remarks_;
  BuildOptions options_;
  std::vector<NamedGraph> programs_;  ///< Prepared with `options_`.
  std::vector<Plan> plans_;
  double tolerance_ = 0;
};

}  // namespace tenon
