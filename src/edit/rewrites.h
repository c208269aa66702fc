// Rewrites that keep what a model computes. Each expects the nodes in an order of execution, and leaves them so.
#pragma once

#include "edit/model.h"

namespace tenon::edit {

/// Turns Constant nodes, and Identity nodes of initializers, into initializers.
void absorb_constant_nodes(Body& body);

/// Conv, ConvTranspose or Gemm -> BatchNormalization, into the first alone, where its weights are initializers. The
/// node that is left writes the batch norm's output.
void fold_batch_norms(Body& body);

/// Raises the standard opset to `version` (at most 21), rewriting the nodes whose form has changed, in subgraphs and
/// functions too. Does nothing to a model that is there already. Throws kUnsupported, and leaves the model as it was,
/// if some node cannot be carried over.
void raise_opset(Model& model, int64_t version);

}  // namespace tenon::edit
