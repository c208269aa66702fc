// From protobuf's tensors to the model's.
#pragma once

#include "onnx/model.h"

namespace onnx {
class SparseTensorProto;
class TensorProto;
}  // namespace onnx

namespace tenon::onnx {

/// Reads the tensors of one model. It takes the data out of each message, so that weights are not copied again.
class TensorReader {
 public:
  /// `open` gives the file of external data at a location.
  explicit TensorReader(std::function<Bytes(const std::string&)> open) : open_(std::move(open)) {}

  Constant take(::onnx::TensorProto& message);
  Constant take(::onnx::SparseTensorProto& message);

 private:
  /// `needed` is the length of external data that gives none.
  Bytes take_data(::onnx::TensorProto& message, size_t needed);
  Tensor take_dense(::onnx::TensorProto& message, DType dtype);
  Tensor take_sparse(::onnx::SparseTensorProto& message);

  std::function<Bytes(const std::string&)> open_;
  int64_t sparse_elements_ = 0;
};

}  // namespace tenon::onnx
