// The ONNX form in which CUDA-BEVFusion and CenterPoint keep a lidar backbone. docs/lidar.md describes it.
#pragma once

#include "ir/sparse_builder.h"
#include "onnx/import.h"
#include "onnx/model.h"

namespace tenon {

/// Whether any node is a SparseConvolution.
bool is_sparse_network(const onnx::Model& model);

class SparseNetwork {
 public:
  /// Throws kInvalidFile if it is no such model.
  explicit SparseNetwork(const SourceModel& source);
  explicit SparseNetwork(onnx::Model model);

  /// Of its input.
  const Grid& grid() const { return grid_; }
  int64_t channels() const { return channels_; }
  /// Whether its coordinates are (batch, z, y, x), not (batch, x, y, z).
  bool is_zyx() const { return is_zyx_; }
  /// Whether any layer has the ranges that int8 needs.
  bool has_scales() const;

  /// Adds the layers to a graph, and gives the model's outputs in order. They must all be dense.
  std::vector<ValueId> lower(SparseBuilder& builder, SparseTensor input) const;
  /// As a graph of its own, with the ports of base/sparse_status.h beside the model's.
  ImportedModel import(const ImportOptions& options) const;

 private:
  onnx::Model model_;
  Grid grid_;
  int64_t channels_ = 0;
  bool is_zyx_ = false;
};

}  // namespace tenon
