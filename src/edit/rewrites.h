// Rewrites that keep what a model computes. Each expects the nodes in an order of execution, and leaves them so.
#pragma once

#include "edit/model.h"

namespace tenon::edit {

/// Turns Constant nodes, and Identity nodes of initializers, into initializers.
void absorb_constant_nodes(Body& body);

/// Conv, ConvTranspose or Gemm -> BatchNormalization, into the first alone, where its weights are initializers. The
/// node that is left writes the batch norm's output.
void fold_batch_norms(Body& body);

/// Computes what does not depend on the inputs' values, drops nodes that change nothing or repeat another, and
/// removes dead code. Quantisation nodes stay, and so do constants that would be larger than what they are
/// made from. Initializers that were also inputs become plain constants. Subgraphs and functions are left as they are.
void fold_constants(Model& model);
/// `fold_constants`, and then `fold_batch_norms`.
void simplify(Model& model);

/// The first version of the file format that allows the opset.
int64_t ir_version_for(int64_t opset);

constexpr int64_t kNewestRaisedOpset = 21;

/// Raises the standard opset to `version` (at most that), rewriting the nodes whose form has changed, in subgraphs and
/// functions too. Does nothing to a model that is there already. Throws kUnsupported, and leaves the model as it was,
/// if some node cannot be carried over.
void raise_opset(Model& model, int64_t version);

}  // namespace tenon::edit
