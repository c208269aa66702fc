#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/source_model.h"
#include "ir/graph.h"

namespace tenon {

/// One dimension of an input, as in `--shape x=1..8..64x3x224x224`.
struct DimRange {
  int64_t min = 1;
  int64_t typical = 1;
  int64_t max = 1;

  friend bool operator==(const DimRange&, const DimRange&) = default;
};

/// The most that a size from data may be where the graph sets no bound, by the name of the node that needs the size.
/// The empty name stands for all other nodes.
using MaxSizes = std::map<std::string, int64_t>;
/// The bound of such a size if none is given.
constexpr int64_t kGuessedMaxSize = 1024;
constexpr int64_t kLargestMaxSize = int64_t{1} << 30;

struct ImportOptions {
  /// By input name. Dimensions that the model gives one name share a symbol.
  std::map<std::string, std::vector<DimRange>> shapes;
  /// Inputs known ahead of the run. They give their shapes where `shapes` is silent, and their values where a value
  /// sets a shape (axes, pads, a target shape); such an input stays an input of the graph.
  TensorMap known_inputs;
  MaxSizes max_sizes;
};

namespace onnx {
struct Model;
}

struct ImportedModel {
  Graph graph;
  std::map<std::string, std::string> metadata;
  /// For the user, such as that a dynamic batch with no range given was taken as 1.
  std::vector<std::string> notices;
  std::set<std::string> unbounded;  ///< The nodes that got kGuessedMaxSize.
};

/// Maps a model and the external data it names, which must lie inside the model's folder. A file of another kind (a
/// Git LFS pointer, a PyTorch checkpoint, a TensorRT plan) is named as such.
SourceModel read_model(const std::string& path);

/// Lowers the model to primitives. All unsupported operators are reported together.
ImportedModel import_model(const SourceModel& source, const ImportOptions& options);
ImportedModel import_model(const onnx::Model& model, const ImportOptions& options);

}  // namespace tenon
