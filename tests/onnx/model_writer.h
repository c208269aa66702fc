#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "onnx/import.h"

// The generated header is slow to compile.
namespace onnx {
class ModelProto;
}

namespace tenon::testing {

/// Writes small ONNX models. A node is named as its output is, and the last node's output is the model's.
class ModelWriter {
 public:
  using Integers = std::vector<int64_t>;
  using Attributes = std::vector<std::pair<std::string, std::variant<int, std::string, Integers>>>;

  explicit ModelWriter(int opset = 18);
  ModelWriter(const ModelWriter&) = delete;
  ModelWriter& operator=(const ModelWriter&) = delete;
  ~ModelWriter();

  /// A size is a number, a name, or "" for an unnamed dynamic one.
  ModelWriter& input(const std::string& name, const std::vector<std::string>& shape, DType dtype = DType::kF32);
  ModelWriter& constant(const std::string& name, const Tensor& value);
  ModelWriter& list(const std::string& name, const Integers& values);
  ModelWriter& node(const std::string& output, const std::string& type, const std::vector<std::string>& inputs,
                    const Attributes& attributes = {});
  /// Gives the model a further output, after the last node's.
  ModelWriter& output(const std::string& name);
  /// Moves the nodes written so far into a function of one input, "x", that nodes of the type `name` call.
  ModelWriter& function(const std::string& name);
  ModelWriter& metadata(const std::string& key, const std::string& value);

  std::string bytes() const;
  ImportedModel import(const ImportOptions& options = {}) const;

 private:
  std::unique_ptr<::onnx::ModelProto> model_;
};

}  // namespace tenon::testing
