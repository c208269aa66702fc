// The parser's steps, for code that works on protobuf's messages itself.
#pragma once

#include "onnx/model.h"

namespace onnx {
class ModelProto;
class SparseTensorProto;
class TensorProto;
}  // namespace onnx

namespace tenon::onnx {

/// Throws as `parse_model` does.
void parse_message(const Bytes& bytes, const std::string& name, ::onnx::ModelProto& model);

/// These take the raw data out of the message.
StoredTensor take_tensor(::onnx::TensorProto& tensor);
StoredTensor take_tensor(::onnx::SparseTensorProto& tensor);

/// The data of an external tensor, which takes `needed` bytes unless it gives a length.
Bytes external_bytes(const StoredTensor& stored, size_t needed, const SourceModel& source);

}  // namespace tenon::onnx
