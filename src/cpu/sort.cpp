#include <algorithm>
#include <numeric>

#include "cpu/compute.h"
#include "cpu/lines.h"
#include "ir/scalar_math.h"

namespace tenon::cpu {
namespace {

template <class T>
bool is_less(T a, T b, bool nan_is_least) {
  if (scalar::is_nan(a) == scalar::is_nan(b)) return a < b;
  return scalar::is_nan(a) == nan_is_least;
}

/// Leaves the positions of the first `kept` elements at the start of `order`.
template <class T>
void sort_line(const Sort& op, const T* x, int64_t stride, int64_t kept, std::vector<int64_t>& order) {
  const auto precedes = [&](int64_t i, int64_t j) {
    const T a = x[(op.descending ? j : i) * stride], b = x[(op.descending ? i : j) * stride];
    return is_less(a, b, op.nan_is_least) || (i < j && !is_less(b, a, op.nan_is_least));
  };
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + kept, order.end(), precedes);
}

}  // namespace

Tensor compute(const Sort& op, const Call& call) {
  const Tensor input = convert(call.inputs[0], working_type(call.inputs[0].dtype()));
  Tensor result(DType::kI64, call.shape);
  if (input.count() == 0) return result;
  const Lines from(input.shape(), op.axis), to(call.shape, op.axis);
  const int64_t kept = std::min(from.length, to.length);
  int64_t* y = result.elements<int64_t>().data();
  visit_working_type(input.dtype(), [&]<class T>(T) {
    const T* x = input.elements<T>().data();
    parallel_pieces(from.count, from.length, [&](int64_t first, int64_t count) {
      std::vector<int64_t> order(from.length);
      for (int64_t line = first; line < first + count; ++line) {
        sort_line(op, x + from.offset(line, 0), from.stride, kept, order);
        for (int64_t i = 0; i < kept; ++i) y[to.offset(line, i)] = order[i];
      }
    });
  });
  return result;
}

}  // namespace tenon::cpu
