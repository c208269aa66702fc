// An ONNX model as plain values, to be imported, changed or written again. Copying one is cheap, because tensors are
// shared: never write into a tensor that came from a model, but put a new one in its place.
//
// Each `rest` holds the fields that have no member of their own, serialised, so that they are written back unchanged.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/source_model.h"
#include "base/tensor.h"

namespace tenon::onnx {

struct Constant {
  Tensor tensor;
  /// ONNX's number for an element type that DType lacks, else 0. `tensor` is then uint8: the bits of 8-bit floats in
  /// their shape, or the raw data of any other type, whose shape is `foreign_shape`.
  int foreign_type = 0;
  bool is_input = false;  ///< The model also lists it as an input, so that a caller may replace it.
  std::string rest;
  std::vector<int64_t> foreign_shape;

  /// Whether `tensor` has one element for each of the constant's.
  bool is_shaped() const;
};

/// A size, or the name of one that is open. Neither, if nothing is known.
struct Extent {
  std::optional<int64_t> size;
  std::string name;

  bool operator==(const Extent&) const = default;
};

/// False for none, and for the likes of "?", which exporters write with no promise that two such sizes are equal.
bool is_size_name(std::string_view name);
/// Such as "[batch, 3, ?]".
std::string describe_shape(const std::vector<Extent>& shape);

/// Throws kUnsupported, naming the type, for strings, complex numbers and types narrower than DType's.
DType to_dtype(int64_t element_type);

/// What the model says of a value.
struct Declaration {
  std::string name;
  int element_type = 0;  ///< ONNX's number, which is DType's. 0 if it is no tensor; its type is then in `rest`.
  std::optional<std::vector<Extent>> shape;
  std::string rest;
};

struct Body;

/// In a function's body, stands for an attribute of the calling node.
struct AttributeReference {
  std::string name;
  int type = 0;  ///< ONNX's number for the kind of attribute.

  bool operator==(const AttributeReference&) const = default;
};

/// An attribute of a kind that no numeric operator takes.
struct OpaqueAttribute {
  std::string bytes;

  bool operator==(const OpaqueAttribute&) const = default;
};

using Attribute =
    std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>, std::vector<std::string>,
                 Constant, std::shared_ptr<const Body>, AttributeReference, OpaqueAttribute>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct Node {
  std::string type;
  std::vector<std::string> inputs;  ///< An empty name is an optional one left out.
  std::vector<std::string> outputs;
  Attributes attributes;
  std::string name;    ///< May be empty.
  std::string domain;  ///< Empty for the standard operators.
  std::string rest;
  std::string overload;  ///< Tells apart functions of one name.

  /// Whether it is that standard operator.
  bool is(std::string_view op) const { return domain.empty() && type == op; }
  /// What messages and the importer call it: its name, or else its first output's.
  const std::string& label() const { return name.empty() && !outputs.empty() ? outputs[0] : name; }
  /// Empty past the last.
  const std::string& input(size_t index) const;
  const std::string& output(size_t index = 0) const;

  /// Null if there is none of that name and kind.
  template <class T>
  const T* find(std::string_view key) const {
    const auto found = attributes.find(key);
    return found == attributes.end() ? nullptr : std::get_if<T>(&found->second);
  }
  template <class T>
  T get(std::string_view key, const T& fallback) const {
    const T* found = find<T>(key);
    return found ? *found : fallback;
  }
  int64_t integer(std::string_view key, int64_t fallback) const { return get(key, fallback); }
};

/// The model's graph, a subgraph, or the nodes of a function.
struct Body {
  std::vector<Node> nodes;
  std::map<std::string, Constant, std::less<>> initializers;
  std::vector<Declaration> inputs;  ///< Without the initializers among them.
  std::vector<Declaration> outputs;
  /// Of inner values, and of initializers that are inputs. Other runtimes trust these, so clear them after changing a
  /// type or a shape.
  std::vector<Declaration> declarations;
  std::string rest;

  /// The initializer's elements. Null if there is none of that name, or its type is foreign.
  const Tensor* constant(std::string_view name) const;
};

/// Versions by domain; the standard one is "".
using Opsets = std::map<std::string, int64_t>;

struct Function {
  std::string domain;
  std::string name;
  Body body;  ///< Its inputs and outputs have names only.
  Opsets opsets;
  std::string overload;
  std::vector<std::string> required_attributes;
  Attributes defaults;  ///< Of its other attributes.
  std::string rest;
};

struct Model {
  std::string name;  ///< What messages call it. Not stored.
  Body graph;
  Opsets opsets;
  int64_t ir_version = 0;
  std::map<std::string, std::string> metadata;
  std::vector<Function> functions;
  std::string rest;
  std::vector<std::string> own_cuda;  ///< The sources that this program itself put in the metadata. Not stored.

  /// Of the standard domain; 0 if the model imports none.
  int64_t opset() const;
  /// The same for one of its functions.
  int64_t opset_of(const Function& function) const;
  /// The model's own function that `node` calls, or null.
  const Function* function_for(const Node& node) const;
  /// The CUDA source that the metadata holds for the node's operator, or null.
  const std::string* plugin_for(const Node& node) const;
};

/// The nodes come out in an order of execution, and sparse tensors dense. Weights share the bytes that were parsed or
/// mapped. Throws kInvalidFile if the model is damaged or defines a name twice.
Model load_model(const SourceModel& source);
/// The same, where `open` gives the file of external data at a location.
Model load_model(const Bytes& bytes, const std::string& name, const std::function<Bytes(const std::string&)>& open);
/// The inputs that are not initializers. It looks at no weights.
std::vector<Declaration> declared_inputs(const SourceModel& source);

}  // namespace tenon::onnx
