// Compares an engine with the float32 reference, finds the layer that spoils it, and looks for a cure.
#pragma once

#include "compiler/build.h"
#include "compiler/check/layer_checks.h"

namespace tenon {

struct VerificationOptions {
  TensorMap inputs;  ///< Those that are missing are made up.
  std::optional<double> tolerance;
};

struct OutputCheck {
  std::string name;
  double error = 0;
  bool matches = true;
  Tensor value;  ///< The engine's.
};

struct Cure {
  /// The whole list, beginning with those that the build had.
  std::vector<LayerPrecision> layer_precisions;
  double error = 0;  ///< The worst output's, in a build with them.
};

struct Verification {
  double tolerance = 0;
  bool matches = true;
  std::set<std::string> widened;  ///< The model's nodes that the build's own check keeps in float32.
  std::vector<OutputCheck> outputs;
  std::vector<LayerCheck> layers;
  /// If the outputs do not match, the first layer that spoils them. Its fault is never kNone.
  std::optional<int> culprit;
  /// If they do not match and the model makes decisions, such as a top-k: the error as the build's check measures it.
  std::optional<double> error_around_decisions;
  std::optional<Cure> cure;
};

/// A model is verified as it would be built, with the check of its precision.
/// With no device in the request, the CPU backend stands in for the engine, as in `run_prepared`.
Verification verify_engine(const ModelFile& file, BuildRequest request, const VerificationOptions& options);

}  // namespace tenon
