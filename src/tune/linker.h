#pragma once

#include <map>
#include <span>
#include <unordered_map>

#include "kernels/task/candidate.h"

namespace tenon {

/// Gathers launches into a plan. Equal kernels and equal constants are stored once.
class Linker {
 public:
  explicit Linker(const Target& target);

  /// The launch as a step of the plan, without dependencies. `constants` are the launch's, packed, and `buffers` says
  /// where each buffer starts.
  Step link(const Launch& launch, const Bytes& image, std::span<const Tensor> constants,
            std::span<const Address> buffers);
  /// Of the constants so far. New ones follow them.
  int64_t constant_bytes() const { return constant_bytes_; }
  Plan finish(std::vector<Program> programs) &&;

 private:
  int64_t place(const Tensor& constant);

  Plan plan_;
  std::unordered_map<std::string, int> kernels_;
  std::multimap<uint64_t, std::pair<int64_t, Tensor>> constants_;  ///< Offset and elements, by checksum.
  int64_t constant_bytes_ = 0;
};

/// Each launch's constants, packed on all cores. With `one_group`, those that share a key are packed once.
std::vector<std::vector<Tensor>> pack_constants(std::span<const Launch> launches, bool one_group);

/// The step with each dimension fixed at its typical value.
Step at_typical_shape(Step step);

}  // namespace tenon
