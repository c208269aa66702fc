#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/arithmetic.h"
#include "ir/graph.h"
#include "onnx/messages.h"

namespace tenon::onnx {
namespace {

std::optional<size_t> external_number(const StoredTensor& stored, const char* key) {
  const auto found = stored.external.find(key);
  if (found == stored.external.end() || found->second.empty()) return std::nullopt;
  const std::string& text = found->second;
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    fail(ErrorCode::kInvalidFile, "its {} in the external data is {}, which is not a count of bytes. Export it again",
         key, quote(text));
  return number;
}

Tensor load_dense(const StoredTensor& stored, const std::vector<int64_t>& shape, const SourceModel& source) {
  const DType dtype = to_dtype(stored.element_type);
  const size_t needed = checked_multiply(element_count(shape), size_of(dtype));
  const Bytes bytes = stored.is_external ? external_bytes(stored, needed, source) : stored.data;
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

/// Positions are either [count] flat indices or [count, rank] coordinates.
Tensor load_sparse(const StoredTensor& stored, const SourceModel& source) {
  const Tensor positions = load_dense(*stored.positions, stored.positions->shape, source);
  const bool flat = positions.rank() == 1;
  if (!flat && (positions.rank() != 2 || positions.shape()[1] != std::ssize(stored.shape)))
    fail(ErrorCode::kInvalidFile, "its sparse indices {} do not fit its shape", describe(positions));
  const Tensor values = load_dense(stored, {positions.shape()[0]}, source);
  constexpr int64_t kMaxElements = int64_t{1} << 28;
  if (element_count(stored.shape) > kMaxElements)
    fail(ErrorCode::kUnsupported, "it is sparse with the shape [{}], and the limit is {} elements. Store it dense",
         join(stored.shape, ", "), kMaxElements);
  Tensor dense(values.dtype(), stored.shape);
  const std::vector<int64_t> extents = flat ? std::vector{dense.count()} : stored.shape;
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

}  // namespace

Bytes external_bytes(const StoredTensor& stored, size_t needed, const SourceModel& source) {
  const std::string& location = stored.external.at("location");
  const auto file = source.external_data.find(location);
  if (file == source.external_data.end())
    fail(ErrorCode::kInvalidFile, "its external data {} is missing. Keep that file beside the model", quote(location));
  const size_t offset = external_number(stored, "offset").value_or(0);
  // Some writers give a length of 0 for "as much as the shape needs".
  const size_t given = external_number(stored, "length").value_or(0), length = given == 0 ? needed : given;
  if (!file->second.holds(offset, length))
    fail(ErrorCode::kInvalidFile,
         "it takes {} bytes at offset {} of {}, which has only {}. That file is cut short or belongs to another "
         "model: download or export both again",
         length, offset, quote(location), file->second.size());
  return file->second.slice(offset, length);
}

DType to_dtype(int64_t element_type) {
  if (const std::optional<DType> dtype = dtype_from_number(element_type)) return *dtype;
  static constexpr std::pair<int, std::string_view> kNames[] = {
      {0, "undefined"},   {8, "string"},          {14, "complex64"}, {15, "complex128"}, {18, "float8e4m3fnuz"},
      {19, "float8e5m2"}, {20, "float8e5m2fnuz"}, {21, "uint4"},     {22, "int4"},       {23, "float4e2m1"},
      {24, "float8e8m0"}, {25, "uint2"},          {26, "int2"},      {27, "float6e2m3"}, {28, "float6e3m2"}};
  std::string name = std::to_string(element_type);
  for (const auto& [number, text] : kNames)
    if (number == element_type) name = text;
  fail(ErrorCode::kUnsupported,
       "the element type {} is not supported. Export the model with floats of 16 to 64 bits, float8e4m3fn, "
       "integers of 8 to 64 bits and bools only",
       name);
}

Tensor load_tensor(const StoredTensor& stored, const SourceModel& source) {
  try {
    if (stored.shape.size() > kMaxRank)
      fail(ErrorCode::kUnsupported, "it has {} axes, and the limit is {}", stored.shape.size(), kMaxRank);
    return stored.positions ? load_sparse(stored, source) : load_dense(stored, stored.shape, source);
  } catch (const Error& error) {
    const ErrorCode code = error.code() == ErrorCode::kInvalidArgument ? ErrorCode::kInvalidFile : error.code();
    fail(code, "tensor {}: {}", quote(stored.name), error.what());
  }
}

}  // namespace tenon::onnx
