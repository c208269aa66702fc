#pragma once

#include <map>
#include <span>
#include <unordered_map>

#include "kernels/task/candidate.h"

namespace tenon {

struct ByteRange {
  int64_t start = 0;
  int64_t size = 0;
};

/// Gathers launches into a plan. Equal kernels and equal constants are stored once.
class Linker {
 public:
  explicit Linker(const Target& target);

  /// The launch as a step of the plan, without dependencies. `constants` are the launch's, packed, and `buffers` says
  /// where each buffer starts.
  Step link(const Launch& launch, const Bytes& image, std::span<const Tensor> constants,
            std::span<const Address> buffers);
  /// Where a linked launch's constants lie. If some are far apart, being those of others too, where its largest does.
  ByteRange range_of(std::span<const Tensor> constants) const;
  /// It grows with each new kernel and constant.
  size_t parts() const { return kernels_.size() + constants_.size(); }
  Plan finish(std::vector<Program> programs) &&;

 private:
  int64_t place(const Tensor& constant);
  int64_t place_by_elements(const Tensor& constant);

  Plan plan_;
  std::unordered_map<std::string, int> kernels_;
  std::multimap<uint64_t, std::pair<int64_t, Tensor>> constants_;  ///< Offset and elements, by checksum.
  std::map<const std::byte*, std::pair<int64_t, Tensor>> known_;   ///< The same by address, for those that come again.
  int64_t constant_bytes_ = 0;
};

/// Each launch's constants, packed on all cores. With `one_group`, those that share a key are packed once.
std::vector<std::vector<Tensor>> pack_constants(std::span<const Launch> launches, bool one_group);

/// The step with each dimension replaced by its value.
Step with_fixed_sizes(Step step, const std::function<int64_t(const Dim&)>& value_of);

}  // namespace tenon
