// The kernels that could do a task.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/plan.h"
#include "kernels/gpus/target.h"
#include "kernels/task/task.h"

namespace tenon {

/// Weights in the form that a kernel reads, made only if that kernel runs.
struct PackedConstant {
  std::string key;  ///< Among one task's candidates, equal keys mean equal bytes.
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
  std::string variant;  ///< Tells it from the task's other candidates.
  double estimated_us = 0;
  /// Always right, and its threads do not cooperate. Each task has exactly one. A joined task's does the second
  /// half alone, and its estimate is infinite.
  bool generic = false;
  /// Refers to the task and the target.
  std::function<Launch()> generate;
  /// Its time follows its data, of which noise says nothing. If the best estimate is such a one's, there is no trial.
  bool follows_data = false;
};

/// Never empty; the lowest estimate first.
std::vector<Candidate> candidates_for(const Task& task, const Target& target);
Launch generic_launch(const Task& task, const Target& target);

/// The form in which the fast kernels need one input of a primitive.
struct OperandForm {
  int input = 0;
  DType dtype = DType::kF16;
  int inner_axis = 0;             ///< Has stride 1, and each line along it starts on 16 bytes.
  std::optional<int> other_axis;  ///< Will do as well, if the operand already lies that way.
};
/// Looks only at the shapes of `inputs`, and at which are constants.
std::vector<OperandForm> operand_forms(const Op& op, std::span<const View> inputs, const Target& target);
bool has_form(const View& view, const OperandForm& form);

/// The files that kernel source includes, as (name, text).
std::span<const std::pair<std::string_view, std::string_view>> device_files();

}  // namespace tenon
