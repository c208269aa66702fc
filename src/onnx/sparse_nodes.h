#pragma once

#include "ir/sparse_builder.h"
#include "onnx/model.h"

namespace tenon::onnx {

/// A dense tensor, or a sparse one's features.
struct MaybeSparse {
  ValueId value = 0;
  std::optional<int> level;
};

/// Lowers the nodes of a sparse network, whose one input is named `input_name`, and gives its outputs.
std::vector<MaybeSparse> lower_sparse_nodes(const Model& model, SparseBuilder& builder, const std::string& input_name,
                                            SparseTensor input);

}  // namespace tenon::onnx
