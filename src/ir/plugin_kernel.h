// A user's CUDA kernel, set up for one node. The seed of a random operator comes from such a kernel too.
#pragma once

#include <array>
#include <string>

#include "ir/graph.h"

namespace tenon {

struct PluginKernel {
  /// The kernel gets each dense, row-major and aligned to 16 bytes.
  struct Operand {
    std::string name;
    DType dtype = DType::kF32;
    Shape shape;
    bool follows_precision = false;  ///< It takes the type that the node's output is stored in.
    int64_t offset_bytes = 0;        ///< Of an output among several.
  };
  struct TypeName {
    std::string name;
    DType dtype = DType::kF32;
    bool follows_precision = false;
  };
  /// An attribute, as int64 or float32: a scalar or a vector.
  struct Setting {
    std::string name;
    Tensor value;
  };

  std::string name;    ///< The operator's.
  std::string source;  ///< This and the next start with a #line, so that errors point at the user's own.
  std::string call;    ///< A statement, which sees the names below.
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  std::vector<TypeName> types;
  std::vector<std::pair<std::string, Dim>> sizes;
  std::vector<Setting> settings;
  std::array<Dim, 3> grid = {1, 1, 1};
  int threads = 0;
  int shared_bytes = 0;
  bool starts_from_zeros = false;
  int64_t packed_bytes = 0;  ///< Of several outputs, for the largest shapes.
  /// The same result from primitives, for the CPU. May be null. It has a prefix of its graph's symbols, and its own.
  std::shared_ptr<const Graph> composition;
  Tensor (*on_host)() = nullptr;  ///< If set, the CPU calls this instead.

  bool is_packed() const { return outputs.size() > 1; }
  Shape result_shape() const { return is_packed() ? Shape{packed_bytes} : outputs.front().shape; }
};

}  // namespace tenon
