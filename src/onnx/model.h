// An ONNX file as plain structs, so that the import needs none of protobuf's headers. Shapes that the file
// records for anything but its inputs are left out: they are often stale, and the import works them out anyway.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "base/source_model.h"
#include "base/tensor.h"

namespace tenon::onnx {

/// A tensor as the file describes it, with nothing checked yet.
struct StoredTensor {
  std::string name;
  int element_type = 0;
  std::vector<int64_t> shape;
  Bytes data;  ///< Little-endian elements.
  bool is_external = false;
  std::map<std::string, std::string> external;  ///< "location", and perhaps "offset" and "length".
  /// Set for a sparse tensor, whose `data` then holds only the elements at these positions.
  std::shared_ptr<const StoredTensor> positions;
};

struct GraphDef;

/// In a function's body, stands for an attribute of the calling node.
struct AttributeReference {
  std::string name;
};

/// std::monostate stands for the kinds that no numeric operator takes.
using Attribute = std::variant<std::monostate, int64_t, double, std::string, std::vector<int64_t>, std::vector<double>,
                               std::vector<std::string>, std::shared_ptr<const StoredTensor>,
                               std::shared_ptr<const GraphDef>, AttributeReference>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct NodeDef {
  std::string name;  ///< The first output's, if the node has none.
  std::string type;
  std::string domain;  ///< Empty for the standard operators.
  std::string overload;
  std::vector<std::string> inputs;  ///< An empty name is an optional input left out.
  std::vector<std::string> outputs;
  Attributes attributes;
};

struct DeclaredDim {
  std::optional<int64_t> size;
  std::string name;
};

/// False for none, and for the likes of "?", which exporters write with no promise that two such sizes are equal.
bool is_size_name(std::string_view name);
/// Such as "[batch, 3, ?]".
std::string describe_shape(const std::vector<DeclaredDim>& shape);

struct InputDef {
  std::string name;
  bool is_tensor = true;
  int element_type = 0;
  std::optional<std::vector<DeclaredDim>> shape;
};

struct GraphDef {
  std::vector<InputDef> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, StoredTensor> initializers;
  std::vector<NodeDef> nodes;
};

struct FunctionDef {
  GraphDef body;
  Attributes defaults;
  int64_t opset = 0;
};

struct ModelDef {
  GraphDef graph;
  int64_t opset = 0;                                          ///< Of the standard domain; 0 if the model imports none.
  std::map<std::vector<std::string>, FunctionDef> functions;  ///< By domain, name and overload.
  std::map<std::string, std::string> metadata;
  std::set<std::string> external_locations;

  /// The model's own function that `node` calls, or null.
  const FunctionDef* function_for(const NodeDef& node) const;
  /// The CUDA source that the metadata holds for the node's operator, or null.
  const std::string* plugin_for(const NodeDef& node) const;
};

/// Throws kInvalidFile, calling the file `name`, if the bytes are not a whole ONNX model.
ModelDef parse_model(const Bytes& bytes, const std::string& name);

/// Throws kUnsupported, naming the type, for strings, complex numbers and types narrower than DType's.
DType to_dtype(int64_t element_type);

/// Shares the file's bytes where they are aligned.
Tensor load_tensor(const StoredTensor& stored, const SourceModel& source);

}  // namespace tenon::onnx
