#include "io/tensor_file.h"

#include <algorithm>
#include <cstring>

#include "base/tensor.h"
#include "io/numpy_file.h"

namespace tenon {
namespace {

constexpr int32_t kMark = 0x33FF1101, kMostAxes = 16;
/// By code, from 1.
constexpr DType kTypes[] = {DType::kI32, DType::kF16, DType::kF32, DType::kI64, DType::kU64,
                            DType::kU32, DType::kI8,  DType::kU8,  DType::kU16, DType::kI16};

int32_t word_at(const Bytes& bytes, size_t index) {
  int32_t word = 0;
  std::memcpy(&word, bytes.data() + 4 * index, 4);
  return word;
}

}  // namespace

bool is_tensor_file(const Bytes& bytes) { return bytes.size() >= 4 && word_at(bytes, 0) == kMark; }

Tensor parse_tensor_file(const Bytes& bytes, const std::string& name) {
  const auto expect = [&](bool holds, std::string_view fault) {
    if (!holds) fail(ErrorCode::kInvalidFile, "{} is not a whole .tensor file: {}. Save it again.", quote(name), fault);
  };
  expect(is_tensor_file(bytes), "it does not begin as one does");
  expect(bytes.size() >= 12, "it ends inside its header");
  const int32_t rank = word_at(bytes, 1), code = word_at(bytes, 2);
  expect(rank >= 0 && rank <= kMostAxes, format("it has {} axes, and the limit is {}", rank, kMostAxes));
  expect(code >= 1 && code <= std::ssize(kTypes),
         format("its type code is {}, not one from 1 to {}", code, std::size(kTypes)));
  const size_t start = 12 + 4 * static_cast<size_t>(rank);
  expect(bytes.size() >= start, "it ends inside its header");

  const DType dtype = kTypes[code - 1];
  std::vector<int64_t> shape;
  double needed = size_of(dtype);
  for (int axis = 0; axis < rank; ++axis) {
    shape.push_back(word_at(bytes, 3 + axis));
    expect(shape.back() >= 0, "it has a negative size");
    needed *= static_cast<double>(shape.back());
  }
  expect(needed == static_cast<double>(bytes.size() - start),
         format("{}[{}] takes {:.0f} bytes, and it holds {}", name_of(dtype), join(shape, ", "), needed,
                bytes.size() - start));
  Tensor tensor = Tensor::uninitialized(dtype, shape);
  std::copy_n(bytes.data() + start, tensor.size_bytes(), tensor.data());
  return tensor;
}

Tensor read_array(const std::string& path) {
  const Bytes bytes = map_file(path, "tensor");
  return is_tensor_file(bytes) || (path.ends_with(".tensor") && !is_npy(bytes)) ? parse_tensor_file(bytes, path)
                                                                                : read_npy(path);
}

void write_tensor_file(const Tensor& given, AtomicFile& file) {
  if (given.dtype() == DType::kF64 || std::ranges::any_of(given.shape(), [](int64_t size) { return size > INT32_MAX; }))
    fail(ErrorCode::kUnsupported, "a .tensor file cannot hold {}. Write it to a .npz file.", describe(given));
  const bool has_code = std::ranges::count(kTypes, given.dtype()) > 0;
  const Tensor tensor = has_code ? given : convert(given, is_float(given.dtype()) ? DType::kF32 : DType::kU8);
  std::vector<int32_t> header = {kMark, tensor.rank(),
                                 static_cast<int32_t>(std::ranges::find(kTypes, tensor.dtype()) - kTypes) + 1};
  header.insert(header.end(), tensor.shape().begin(), tensor.shape().end());
  file.write(std::as_bytes(std::span(header)));
  file.write(std::span(tensor.data(), tensor.size_bytes()));
}

}  // namespace tenon
