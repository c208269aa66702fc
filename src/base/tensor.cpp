#include "base/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/arithmetic.h"
#include "base/os.h"

namespace tenon {
namespace {

constexpr int64_t kAlignment = 64;

std::shared_ptr<std::byte> allocate(DType dtype, const std::vector<int64_t>& shape) {
  static const int64_t machine_bytes = os::memory_bytes();
  const int64_t bytes = checked_multiply(element_count(shape), size_of(dtype));
  // Not aligned_alloc: glibc's cannot use a freed block again for the same size, so a loop of runs would keep growing.
  void* memory = bytes <= machine_bytes ? std::malloc(round_up(bytes + 1, kAlignment) + kAlignment) : nullptr;
  if (memory == nullptr)
    fail(ErrorCode::kOutOfMemory,
         "no memory for a {}[{}] tensor: it needs {} and this machine has {}. Use smaller shapes", name_of(dtype),
         join(shape, ", "), format_bytes(bytes), format_bytes(machine_bytes));
  const uintptr_t skipped = -reinterpret_cast<uintptr_t>(memory) % kAlignment;
  return {static_cast<std::byte*>(memory) + skipped, [memory](std::byte*) { std::free(memory); }};
}

}  // namespace

Tensor::Tensor(DType dtype, std::vector<int64_t> shape) : Tensor(uninitialized(dtype, std::move(shape))) {
  std::memset(data(), 0, size_bytes());
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape, std::shared_ptr<std::byte> data)
    : dtype_(dtype), shape_(std::move(shape)), count_(element_count(shape_)), data_(std::move(data)) {}

Tensor Tensor::uninitialized(DType dtype, std::vector<int64_t> shape) {
  std::shared_ptr<std::byte> data = allocate(dtype, shape);
  return {dtype, std::move(shape), std::move(data)};
}

Tensor Tensor::reshaped(std::vector<int64_t> shape) const {
  if (element_count(shape) != count_)
    fail(ErrorCode::kInvalidArgument, "cannot reshape {} to [{}]", describe(*this), join(shape, ", "));
  return {dtype_, std::move(shape), data_};
}

void Tensor::check_element_size(size_t bytes) const {
  if (bytes != static_cast<size_t>(size_of(dtype_)))
    fail(ErrorCode::kInvalidArgument, "cannot read {} as elements of {} bytes", describe(*this), bytes);
}

Tensor tensor_from_doubles(DType dtype, std::vector<int64_t> shape, std::span<const double> values) {
  Tensor tensor = Tensor::uninitialized(DType::kF64, std::move(shape));
  TENON_ASSERT(std::ssize(values) == tensor.count());
  std::copy(values.begin(), values.end(), tensor.elements<double>().begin());
  return convert(tensor, dtype);
}

Tensor tensor_from_integers(DType dtype, std::vector<int64_t> shape, std::span<const int64_t> values) {
  Tensor tensor = Tensor::uninitialized(DType::kI64, std::move(shape));
  TENON_ASSERT(std::ssize(values) == tensor.count());
  std::copy(values.begin(), values.end(), tensor.elements<int64_t>().begin());
  return convert(tensor, dtype);
}

std::vector<double> to_doubles(const Tensor& tensor) {
  const Tensor wide = convert(tensor, DType::kF64);
  return {wide.elements<double>().begin(), wide.elements<double>().end()};
}

std::vector<int64_t> to_integers(const Tensor& tensor) {
  const Tensor wide = convert(tensor, DType::kI64);
  return {wide.elements<int64_t>().begin(), wide.elements<int64_t>().end()};
}

std::string describe(const Tensor& tensor) {
  return format("{}[{}]", name_of(tensor.dtype()), join(tensor.shape(), ", "));
}

}  // namespace tenon
