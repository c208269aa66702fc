// The kernels that could do a group of tasks.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/plan.h"
#include "kernels/gpus/cost_model.h"
#include "kernels/task/task.h"

namespace tenon {

/// Weights in the form that a kernel reads, made only if that kernel runs.
struct PackedConstant {
  std::string key;  ///< Among one group's candidates, equal keys mean equal bytes.
  std::function<Tensor()> pack;
};

/// In place of a launch's constant: the start of all the plan's.
constexpr int kNoConstant = -1;

/// The arguments, by number, that only help the L2 cache. compiler/locality.h sets them.
struct CacheHints {
  std::optional<int> backwards;  ///< Not zero if the kernel takes its tiles from the last to the first.
  std::optional<int> lookahead;  ///< An address among the constants, then the number of bytes to fetch there.
};

/// A kernel's source and its launch.
struct Launch {
  std::string source;
  std::string entry;
  /// Without `kernel` and `dependencies`. Each address is relative to what its `port` numbers: a view's buffer in the
  /// arena's space, and an element of `constants` in the constants' space.
  Step step;
  std::vector<PackedConstant> constants;
  std::string plugin;  ///< The operator, if the source is a user's.
  CacheHints hints;
  double expected_us = 0;  ///< Once it is chosen: as timed, or else as estimated.
};

struct Candidate {
  /// `method` must outlive it, as a literal does.
  Candidate(std::string_view method, std::string_view details, const Estimate& estimate,
            std::function<Launch()> generate);

  std::string_view family;  ///< Its row of the table, which sets this.
  /// One of the family's ways to work, such as "turns". Estimates compare best within one.
  std::string_view method;
  std::string variant;  ///< The method and its details, which tell it from the group's other candidates.
  double estimated_us;
  std::optional<TiledProblem> tiled;  ///< What that follows from, if the kernel is tiled.
  /// Refers to the group and the target.
  std::function<Launch()> generate;
  /// Always right, and its threads do not cooperate.
  bool generic = false;
  /// Noise says nothing of it: its time follows its data, or rounding grows without limit. If the best estimate is such
  /// a one's, there is no trial.
  bool follows_data = false;
  bool two_four = false;  ///< As StepInfo has it.
};
using Candidates = std::vector<Candidate>;

Candidate generic_candidate(double estimated_us, std::function<Launch()> generate, std::string_view method = "generic");

/// The form in which the fast kernels need one input of a primitive.
struct OperandForm {
  int input = 0;
  DType dtype = DType::kF16;
  int inner_axis = 0;             ///< Has stride 1, and each line along it starts on 16 bytes.
  std::optional<int> other_axis;  ///< Will do as well, if the operand already lies that way.
};
bool has_form(const View& view, const OperandForm& form);

/// The files that kernel source includes, as (name, text).
std::span<const std::pair<std::string_view, std::string_view>> device_files();

}  // namespace tenon
