#pragma once

#include <string>
#include <vector>

#include "kernels/task/group.h"
#include "tune/kernel_store.h"

namespace tenon {

struct TrialResult {
  bool correct = false;
  double us = 0;  ///< Zero if it was not timed.
};

/// Runs some of a group's candidates on the GPU at the typical shape, on made-up data whose sums are exact, so that
/// each must give what the members' generic kernels give.
class Trial {
 public:
  /// `variants` name the candidates.
  Trial(Group group, const Target& target, const std::vector<std::string>& variants);

  /// What `run` needs compiled. Valid while this lives.
  std::vector<const Launch*> launches() const;
  /// In the order of the variants.
  const Launch& contender(size_t index) const { return contenders_[index]; }
  /// In the order of the variants.
  std::vector<TrialResult> run(const KernelStore& kernels, int device, bool timed = true) const;

 private:
  /// What the reference and a contender each write to a buffer of their own.
  struct Output {
    int buffer;  ///< The next one is its twin.
    Launch marker;
    Launch comparison;
  };

  int add_buffer(int64_t bytes);
  void give_buffers(Group& group);
  Plan link(const KernelStore& kernels, int64_t& workspace_bytes) const;

  Target target_;
  std::vector<int64_t> buffer_bytes_;
  std::vector<Launch> fills_;
  std::vector<Launch> clearings_;  ///< Of scratch, before each run.
  std::vector<Output> outputs_;
  std::vector<Launch> reference_;
  std::vector<Launch> contenders_;
  int repeats_ = 1;
};

}  // namespace tenon
