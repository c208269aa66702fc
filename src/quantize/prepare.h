#pragma once

#include "base/precision.h"
#include "onnx/import.h"
#include "quantize/placement.h"

namespace tenon::quantization {

/// A model that computes what the user's does, in the form that `place` expects.
struct Prepared {
  /// Its layers have names of their own, weights that are initializers, and no batch norm after them. Its opset has
  /// the Q/DQ nodes that the precision needs.
  edit::Model model;
  std::map<std::string, std::string> kept;  ///< For `place`.
};

/// Throws if the model is quantised already, has weights that are not finite, or cannot be imported.
Prepared prepare(const SourceModel& source, const ImportOptions& import, Precision precision,
                 const std::vector<LayerPrecision>& layer_precisions);

bool has_quantization_nodes(const edit::Model& model);

}  // namespace tenon::quantization
