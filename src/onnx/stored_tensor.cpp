#include "onnx/stored_tensor.h"

#include <onnx-ml.pb.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/arithmetic.h"
#include "ir/graph.h"

namespace tenon::onnx {
namespace {

using ::onnx::TensorProto;

/// In all of a model's sparse tensors, which take a few bytes to describe.
constexpr int64_t kMaxSparseElements = int64_t{1} << 28;

/// 0 unless several elements share a byte. The numbers are those of uint4, int4, float4e2m1, uint2 and int2.
int packed_bits(int type) { return type >= 21 && type <= 23 ? 4 : type == 25 || type == 26 ? 2 : 0; }

template <class To, class Field>
Bytes pack(const Field& field) {
  return Bytes::own(std::vector<To>(field.begin(), field.end()));
}

/// ONNX keeps each narrow element in a wider field. Storing the low bytes also serves for 16-bit floats.
Bytes typed_data(const TensorProto& tensor, DType dtype) {
  switch (dtype) {
    case DType::kF32: return pack<float>(tensor.float_data());
    case DType::kF64: return pack<double>(tensor.double_data());
    case DType::kI64: return pack<int64_t>(tensor.int64_data());
    case DType::kU64: return pack<uint64_t>(tensor.uint64_data());
    case DType::kU32: return pack<uint32_t>(tensor.uint64_data());
    case DType::kI32: return pack<int32_t>(tensor.int32_data());
    default: return size_of(dtype) == 2 ? pack<uint16_t>(tensor.int32_data()) : pack<uint8_t>(tensor.int32_data());
  }
}

std::string external_entry(const TensorProto& tensor, std::string_view key) {
  std::string value;
  for (const auto& entry : tensor.external_data())
    if (entry.key() == key) value = entry.value();
  return value;
}

/// 0 if there is none.
size_t external_number(const TensorProto& tensor, std::string_view key) {
  const std::string text = external_entry(tensor, key);
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (!text.empty() && (error != std::errc() || end != text.data() + text.size()))
    fail(ErrorCode::kInvalidFile, "its {} in the external data is {}, which is not a count of bytes. Export it again",
         key, quote(text));
  return number;
}

template <class Message>
std::vector<int64_t> stored_shape(const Message& message) {
  if (message.dims_size() > kMaxRank)
    fail(ErrorCode::kUnsupported, "it has {} axes, and the limit is {}", message.dims_size(), kMaxRank);
  return {message.dims().begin(), message.dims().end()};
}

/// Shares the bytes where they are aligned.
Tensor tensor_over(const Bytes& bytes, DType dtype, const std::vector<int64_t>& shape) {
  const size_t needed = checked_multiply(element_count(shape), size_of(dtype));
  if (bytes.size() != needed)
    fail(ErrorCode::kInvalidFile,
         "{}[{}] takes {} bytes, but it has {}. The model is damaged: download or export it again", name_of(dtype),
         join(shape, ", "), needed, bytes.size());
  if (needed == 0) return {dtype, shape};
  if (dtype != DType::kBool && reinterpret_cast<uintptr_t>(bytes.data()) % size_of(dtype) == 0)
    return {dtype, shape, std::shared_ptr<std::byte>(bytes.owner(), const_cast<std::byte*>(bytes.data()))};
  // A bool is read as a byte first, since any value but 0 and 1 would be undefined behaviour.
  Tensor copy = Tensor::uninitialized(dtype == DType::kBool ? DType::kU8 : dtype, shape);
  std::memcpy(copy.data(), bytes.data(), needed);
  return convert(copy, dtype);
}

[[noreturn]] void blame_tensor(const std::string& name, const Error& error) {
  const ErrorCode code = error.code() == ErrorCode::kInvalidArgument ? ErrorCode::kInvalidFile : error.code();
  fail(code, "tensor {}: {}", quote(name), error.what());
}

}  // namespace

Bytes TensorReader::take_data(TensorProto& message, size_t needed) {
  if (message.data_location() != TensorProto::EXTERNAL) {
    if (!message.raw_data().empty()) return Bytes::own(std::move(*message.mutable_raw_data()));
    const int type = message.data_type();
    const std::optional<DType> dtype = packed_bits(type) > 0 ? DType::kU8 : dtype_from_number(type);
    if (!dtype) return {};
    Bytes bytes = typed_data(message, *dtype);
    message.clear_float_data();
    message.clear_double_data();
    message.clear_int32_data();
    message.clear_int64_data();
    message.clear_uint64_data();
    return bytes;
  }
  const std::string location = external_entry(message, "location");
  const Bytes file = open_(location);
  // Some writers give a length of 0 for "as much as the shape needs".
  const size_t offset = external_number(message, "offset"), given = external_number(message, "length");
  const size_t length = given == 0 ? needed : given;
  if (!file.holds(offset, length))
    fail(ErrorCode::kInvalidFile,
         "it takes {} bytes at offset {} of {}, which has only {}. That file is cut short or belongs to another "
         "model: download or export both again",
         length, offset, quote(location), file.size());
  return file.slice(offset, length);
}

Tensor TensorReader::take_dense(TensorProto& message, DType dtype) {
  const std::vector<int64_t> shape = stored_shape(message);
  return tensor_over(take_data(message, checked_multiply(element_count(shape), size_of(dtype))), dtype, shape);
}

/// Positions are either [count] flat indices or [count, rank] coordinates.
Tensor TensorReader::take_sparse(::onnx::SparseTensorProto& message) {
  const std::vector<int64_t> shape = stored_shape(message);
  const Tensor positions = take_dense(*message.mutable_indices(), to_dtype(message.indices().data_type()));
  const Tensor values = take_dense(*message.mutable_values(), to_dtype(message.values().data_type()));
  const bool flat = positions.rank() == 1;
  if ((!flat && (positions.rank() != 2 || positions.shape()[1] != std::ssize(shape))) ||
      positions.shape()[0] != values.count())
    fail(ErrorCode::kInvalidFile, "its sparse indices {} do not fit its shape and its values", describe(positions));
  if (element_count(shape) > kMaxSparseElements - sparse_elements_)
    fail(ErrorCode::kUnsupported,
         "it is sparse with the shape [{}], and the limit is {} elements for all such tensors. Store it dense",
         join(shape, ", "), kMaxSparseElements);
  sparse_elements_ += element_count(shape);
  Tensor dense(values.dtype(), shape);
  const std::vector<int64_t> extents = flat ? std::vector{dense.count()} : shape;
  const std::vector<int64_t> coordinates = to_integers(positions);
  const size_t width = size_of(dense.dtype());
  auto next = coordinates.begin();
  for (int64_t i = 0; i < values.count(); ++i) {
    int64_t at = 0;
    for (const int64_t extent : extents) {
      if (*next < 0 || *next >= extent) fail(ErrorCode::kInvalidFile, "its sparse index {} is out of range", *next);
      at = at * extent + *next++;
    }
    std::memcpy(dense.data() + at * width, values.data() + i * width, width);
  }
  return dense;
}

Constant TensorReader::take(TensorProto& message) {
  Constant constant;
  const int type = message.data_type();
  const std::optional<DType> dtype = dtype_from_number(type);
  try {
    if (type == TensorProto::UNDEFINED) fail(ErrorCode::kInvalidFile, "its element type is undefined. Export it again");
    if (!dtype) constant.foreign_type = type;
    if (constant.is_shaped()) {
      if (!dtype) message.set_data_type(TensorProto::UINT8);
      constant.tensor = take_dense(message, dtype.value_or(DType::kU8));
    } else {
      constant.foreign_shape = stored_shape(message);
      const int64_t needed = ceil_div(checked_multiply(element_count(constant.foreign_shape), packed_bits(type)), 8);
      const Bytes bytes = take_data(message, needed);
      constant.tensor =
          tensor_over(bytes, DType::kU8, {packed_bits(type) > 0 ? needed : static_cast<int64_t>(bytes.size())});
    }
  } catch (const Error& error) {
    blame_tensor(message.name(), error);
  }
  message.clear_name();
  message.clear_dims();
  message.clear_data_type();
  message.clear_raw_data();
  message.clear_data_location();
  message.clear_external_data();
  constant.rest = message.SerializeAsString();
  return constant;
}

Constant TensorReader::take(::onnx::SparseTensorProto& message) {
  try {
    return {take_sparse(message)};
  } catch (const Error& error) {
    blame_tensor(message.values().name(), error);
  }
}

}  // namespace tenon::onnx
