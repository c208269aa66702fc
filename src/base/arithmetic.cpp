#include "base/arithmetic.h"

#include "base/error.h"

namespace tenon {

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail(ErrorCode::kInvalidArgument, "the size {} + {} is too large", a, b);
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail(ErrorCode::kInvalidArgument, "the size {} x {} is too large", a, b);
  return product;
}

int64_t element_count(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0) fail(ErrorCode::kInvalidArgument, "the shape [{}] has a negative size", join(shape, ", "));
    count = checked_multiply(count, size);
  }
  return count;
}

}  // namespace tenon
