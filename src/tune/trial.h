#pragma once

#include <string>
#include <vector>

#include "tune/kernel_store.h"

namespace tenon {

struct TrialResult {
  bool correct = false;
  double us = 0;  ///< Zero if it was not timed.
};

/// Runs some of a task's candidates on the GPU at the typical shape, on made-up data whose sums are exact, so that each
/// must give what the generic kernel gives.
class Trial {
 public:
  /// `variants` name the candidates.
  Trial(const Task& task, const Target& target, std::vector<std::string> variants);

  /// What `run` needs compiled. Valid while this lives.
  std::vector<const Launch*> launches() const;
  /// In the order of the variants.
  const Launch& contender(size_t index) const { return contenders_[index]; }
  /// In the order of the variants.
  std::vector<TrialResult> run(const KernelStore& kernels, int device, bool timed = true) const;

 private:
  int add_buffer(const View& view);
  void make_up_operands(Task& task);
  Plan link(const KernelStore& kernels, int64_t& workspace_bytes) const;

  Target target_;
  std::vector<int64_t> buffer_bytes_;
  std::vector<Launch> fills_;
  Launch marker_;
  std::optional<Launch> clearing_;    ///< Of the task's scratch, before each run of a contender.
  std::optional<Launch> first_half_;  ///< A joined task's producer, for the generic kernel to follow.
  Launch comparison_;
  std::vector<Launch> contenders_;  ///< The generic kernel last.
  int repeats_ = 1;
};

}  // namespace tenon
