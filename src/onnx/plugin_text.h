// A CUDA plugin as its author wrote it: source in which "// tenon:" comments declare the operator. docs/models.md has
// the grammar.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace tenon::onnx {

/// With the operator's domain, a dot and its type, the key of a model's metadata that holds a plugin.
constexpr std::string_view kPluginKeyPrefix = "tenon.plugin.";
constexpr size_t kMaxPluginBytes = size_t{1} << 20;

/// An expression over integers, sizes and attributes.
struct SizeRule {
  enum class Kind : uint8_t {
    kNumber,
    kName,
    kAxes,     ///< "name...": any number of axes.
    kElement,  ///< "name[number]".
    kApply,    ///< `name` is an operator's sign, "min", "max" or "ceil_div".
  };
  Kind kind = Kind::kNumber;
  std::string name;
  int64_t number = 0;
  std::vector<SizeRule> operands;
};

struct TensorRule {
  std::string name;
  std::optional<DType> dtype;
  std::string type_name;  ///< Where there is no `dtype`: a name, such as T, that the first input to use it settles.
  std::vector<SizeRule> shape;
  std::string place;  ///< "file(line)".
};

struct AttributeRule {
  std::string name;
  DType dtype = DType::kI64;  ///< Or kF32.
  bool is_list = false;
  std::optional<Tensor> fallback;
};

struct PluginText {
  std::string name;    ///< The domain, a dot and the type.
  std::string source;  ///< As PluginKernel has it, and so the next.
  std::string call;
  std::vector<TensorRule> inputs;
  std::vector<TensorRule> outputs;
  std::vector<AttributeRule> attributes;
  bool starts_from_zeros = false;
  std::vector<SizeRule> grid;
  SizeRule threads;
  SizeRule shared_bytes;
  std::string launch_place;
};

/// `source` after a line that says where it is from, which is how models hold it.
std::string with_origin(std::string_view source, std::string_view file, int first_line);

/// Throws kInvalidFile, giving the file and the line.
PluginText parse_plugin(std::string_view text);

}  // namespace tenon::onnx
