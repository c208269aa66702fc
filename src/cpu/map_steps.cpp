#include "cpu/map_steps.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "base/arithmetic.h"
#include "base/index_fault.h"
#include "ir/scalar_math.h"

namespace tenon::cpu {
namespace {

template <class T>
constexpr bool is_in(Domain domain) {
  if (domain == Domain::kFloat) return std::is_floating_point_v<T>;
  return std::is_integral_v<T> || domain == Domain::kNumber || domain == Domain::kAny;
}

template <int kOperands, class T, class Function>
void apply_each(const T* __restrict a, const T* __restrict b, std::byte* to, int64_t count, Function function) {
  const auto element = [&](int64_t i) {
    if constexpr (kOperands == 1) {
      return function(a[i]);
    } else {
      return function(a[i], b[i]);
    }
  };
  auto* __restrict result = reinterpret_cast<decltype(element(0))*>(to);
  for (int64_t i = 0; i < count; ++i) result[i] = element(i);
}

template <class T>
void apply_as(ScalarOp op, const T* a, const T* b, std::byte* to, int64_t count) {
  if constexpr (std::is_integral_v<T>)
    for (int64_t i = 0; op == ScalarOp::kValidIndex && i < count; ++i)
      if (!scalar::is_valid_index(a[i], b[i])) throw BadIndex{static_cast<int64_t>(a[i]), static_cast<int64_t>(b[i])};
  switch (op) {
#define TENON_CASE(name, function, operands, domain, gives_bool)                               \
  case ScalarOp::name:                                                                         \
    if constexpr (is_in<T>(Domain::domain))                                                    \
      apply_each<operands>(a, b, to, count, [](auto... x) { return scalar::function(x...); }); \
    break;
    TENON_SCALAR_OPS(TENON_CASE)
#undef TENON_CASE
  }
}

/// Calls `function` with an unsigned integer as large as an element.
template <class Function>
void visit_bits(DType dtype, Function function) {
  switch (size_of(dtype)) {
    case 1: return function(uint8_t{});
    case 2: return function(uint16_t{});
    case 4: return function(uint32_t{});
    default: return function(uint64_t{});
  }
}

}  // namespace

void apply_chunk(ScalarOp op, DType operand_type, const std::byte* a, const std::byte* b, std::byte* to,
                 int64_t count) {
  // Every operation on bools gives the same bytes on 0 and 1.
  visit_dtype(operand_type == DType::kBool ? DType::kU8 : operand_type, [&]<class T>(T) {
    if constexpr (std::is_arithmetic_v<T> && !std::is_same_v<T, bool>)
      apply_as(op, reinterpret_cast<const T*>(a), reinterpret_cast<const T*>(b), to, count);
  });
}

void select_chunk(DType type, const std::byte* condition, const std::byte* if_true, const std::byte* if_false,
                  std::byte* to, int64_t count) {
  visit_bits(type, [=]<class T>(T) {
    for (int64_t i = 0; i < count; ++i) {
      const T a = reinterpret_cast<const T*>(if_true)[i], b = reinterpret_cast<const T*>(if_false)[i];
      reinterpret_cast<T*>(to)[i] = condition[i] != std::byte{0} ? a : b;
    }
  });
}

void index_chunk(std::span<const int64_t> shape, int axis, int64_t first, std::byte* to, int64_t count) {
  const int64_t size = shape[axis], stride = element_count(shape.subspan(axis + 1));
  int64_t index = first / stride % size, repeats = first % stride;
  for (int64_t& element : std::span(reinterpret_cast<int64_t*>(to), count)) {
    element = index;
    if (++repeats < stride) continue;
    repeats = 0;
    if (++index == size) index = 0;
  }
}

void fetch_chunk(const Tensor& source, std::span<const std::byte* const> position, std::byte* to, int64_t count) {
  if (source.count() == 0) {
    std::memset(to, 0, count * size_of(source.dtype()));
    return;
  }
  std::vector<int64_t> offsets(count);
  for (int axis = 0; axis < source.rank(); ++axis) {
    const int64_t size = source.shape()[axis];
    const auto* coordinates = reinterpret_cast<const int64_t*>(position[axis]);
    for (int64_t i = 0; i < count; ++i)
      offsets[i] = offsets[i] * size + std::clamp<int64_t>(coordinates[i], 0, size - 1);
  }
  visit_bits(source.dtype(), [&]<class T>(T) {
    const T* from = reinterpret_cast<const T*>(source.data());
    for (int64_t i = 0; i < count; ++i) reinterpret_cast<T*>(to)[i] = from[offsets[i]];
  });
}

}  // namespace tenon::cpu
