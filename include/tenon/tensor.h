#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/error.h"

namespace tenon {

/// Element types. The numbers are ONNX's, and are stored in engine files.
enum class DType : uint8_t {
  kF32 = 1,
  kU8 = 2,
  kI8 = 3,
  kU16 = 4,
  kI16 = 5,
  kI32 = 6,
  kI64 = 7,
  kBool = 9,
  kF16 = 10,
  kF64 = 11,
  kU32 = 12,
  kU64 = 13,
  kBF16 = 16,
  kF8E4M3 = 17,  ///< Finite up to 448, with NaN and no infinity.
};

/// Bytes in one element.
TENON_API int size_of(DType dtype);
/// NumPy's name for the type, such as "float16".
TENON_API std::string_view name_of(DType dtype);

/// A dense row-major array in host memory. Copies share their elements.
class TENON_API Tensor {
 public:
  /// A float32 tensor of shape [0].
  Tensor() = default;
  /// Allocates zeroed elements. Throws, before taking any memory, if they cannot fit in this machine.
  Tensor(DType dtype, std::vector<int64_t> shape);
  /// Uses existing elements, which `data` keeps alive. They must be aligned for their type.
  Tensor(DType dtype, std::vector<int64_t> shape, std::shared_ptr<std::byte> data);
  /// As the allocating constructor, but leaves the elements unset.
  static Tensor uninitialized(DType dtype, std::vector<int64_t> shape);

  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t count() const { return count_; }
  size_t size_bytes() const { return static_cast<size_t>(count_) * size_of(dtype_); }
  std::byte* data() { return data_.get(); }
  const std::byte* data() const { return data_.get(); }

  /// The elements as T, which must have the element type's size.
  template <class T>
  std::span<T> elements() {
    check_element_size(sizeof(T));
    return {reinterpret_cast<T*>(data()), static_cast<size_t>(count_)};
  }
  template <class T>
  std::span<const T> elements() const {
    check_element_size(sizeof(T));
    return {reinterpret_cast<const T*>(data()), static_cast<size_t>(count_)};
  }

  /// The same elements under another shape of the same count.
  Tensor reshaped(std::vector<int64_t> shape) const;

 private:
  void check_element_size(size_t bytes) const;

  DType dtype_ = DType::kF32;
  std::vector<int64_t> shape_ = {0};
  int64_t count_ = 0;
  std::shared_ptr<std::byte> data_;
};

/// Tensors by name.
using TensorMap = std::map<std::string, Tensor, std::less<>>;

}  // namespace tenon
