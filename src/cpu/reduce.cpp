#include <numeric>

#include "cpu/compute.h"
#include "cpu/reduction.h"
#include "cpu/strided.h"

namespace tenon::cpu {
namespace {

/// `x` with the elements that reduce to one result side by side.
Tensor as_rows(const Tensor& x, const std::vector<int>& axes) {
  return x.count() == 0 ? x : StridedView::transposed(x, with_axes_last(x.rank(), axes)).to_tensor();
}

}  // namespace

Tensor compute(const Reduce& op, const Call& call) {
  const Tensor rows = convert(as_rows(call.inputs[0], op.axes), working_type(call.dtype));
  Tensor result = Tensor::uninitialized(rows.dtype(), call.shape);
  const int64_t length = rows.count() / result.count();
  visit_working_type(call.dtype, [&]<class T>(T) {
    // A float summed one element at a time stops growing after some millions of them.
    using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;
    const T* x = rows.elements<T>().data();
    T* y = result.elements<T>().data();
    const Total identity = identity_of<Total>(op.reduction, call.dtype);
    parallel_pieces(result.count(), length, [&](int64_t first, int64_t count) {
      visit_reduction<Total>(op.reduction, [&](auto combine) {
        for (int64_t row = first; row < first + count; ++row) {
          const Total total = std::accumulate(x + row * length, x + (row + 1) * length, identity, combine);
          y[row] = static_cast<T>(op.reduction == Reduction::kMean ? mean_of(total, length) : total);
        }
      });
    });
  });
  return result;
}

}  // namespace tenon::cpu
