#pragma once

#include "quantize/switched.h"

namespace tenon::quantization {

/// Runs a switched network on the CPU many times for one sample. It skips the branch that a switch does not take, and
/// all that comes before the first switch that is on.
class PartialRun {
 public:
  /// `inputs` has the sample and settings with every switch off. `network` must outlive this.
  PartialRun(const SwitchedNetwork& network, const TensorMap& inputs);

  std::vector<Tensor> run(const TensorMap& settings, const std::vector<ValueId>& wanted);

 private:
  using Tensors = std::vector<std::optional<Tensor>>;

  /// Fills in `wanted` from the values that are there already. With `keeps_all`, also those on the way.
  void compute(Tensors& tensors, const std::vector<ValueId>& wanted, bool keeps_all);
  /// Of a switch's inputs, only the one that it gives.
  std::span<const ValueId> inputs_used(size_t node, const Tensors& tensors) const;
  bool is_on(size_t node, const Tensors& tensors) const;

  const SwitchedNetwork& network_;
  Uses uses_;
  std::vector<int64_t> symbol_values_;
  Tensors in_float_;
};

}  // namespace tenon::quantization
