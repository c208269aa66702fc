// Judges each tensor that an engine stored against float32 arithmetic on the CPU.
#pragma once

#include <map>

#include "ir/graph.h"

namespace tenon {

enum class Fault : uint8_t {
  kNone,
  kOverflow,    ///< A result or an operand lies beyond float16's range.
  kNotFinite,   ///< NaN or an infinity for another reason.
  kInaccurate,  ///< Far more error than the layer's precision explains.
  kAmplifies,   ///< Right for its inputs, but it magnifies their rounding.
};

/// A layer is a stored tensor, with the nodes that make it from other such tensors.
struct LayerCheck {
  std::string name;
  std::vector<std::string> origins;
  DType dtype = DType::kF32;
  double own_error = 0;  ///< Against float32 arithmetic on the very inputs that the layer had.
  double error = 0;      ///< Against float32 arithmetic from the network's inputs on.
  double largest = 0;    ///< The greatest finite magnitude in the latter, over its result and its product's operands.
  /// That magnitude does not fit, though an earlier layer's infinities may hide it in this run.
  bool exceeds_range = false;
  Fault fault = Fault::kNone;  ///< By `own_error`, so never kAmplifies.
  std::vector<int> sources;    ///< The earlier layers that it reads.
};

struct LayerChecks {
  std::vector<LayerCheck> layers;
  std::map<std::string, std::vector<int>> behind_output;  ///< The layers that hold each output.
};

/// `relative_error` for floats and quantised values, else the share of elements that differ. Infinite if shapes differ.
double error_of(const Tensor& actual, const Tensor& expected);

/// The error that the least precise type in the network explains.
double default_tolerance(const Graph& network);

struct ExactRun {
  TensorMap outputs;
  /// By the model's node: the greatest magnitude that its layer holds in float16, where that is over half the range.
  std::map<std::string, double> large_halves;
};
constexpr double kLargestHalf = 65504;

/// Runs a prepared network on the CPU with float32 for every narrower float, keeping only the tensors still needed.
ExactRun run_exactly(const Graph& network, const TensorMap& inputs);

/// `stored` is what `run_probed` gave. The checks end early at a layer whose shape is wrong.
LayerChecks check_layers(const Graph& network, const TensorMap& inputs, std::map<ValueId, Tensor> stored);

}  // namespace tenon
