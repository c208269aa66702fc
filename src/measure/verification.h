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
  std::vector<OutputCheck> outputs;
  std::vector<LayerCheck> layers;
  /// If the outputs do not match, the first layer that spoils them. Its fault is never kNone.
  std::optional<int> culprit;
  std::optional<Cure> cure;
};

/// With no device in the request, the CPU backend stands in for the engine, as in `run_prepared`.
Verification verify_engine(const ModelFile& file, BuildRequest request, const VerificationOptions& options);

}  // namespace tenon
