#include <cmath>

#include "cpu/compute.h"
#include "cpu/strided.h"

namespace tenon::cpu {
namespace {

template <class T>
void normalize_row(const Norm& op, const T* x, T* y, int64_t length) {
  double sum = 0, squares = 0;
  for (int64_t i = 0; op.center && i < length; ++i) sum += x[i];
  const double mean = sum / static_cast<double>(length);
  for (int64_t i = 0; i < length; ++i) squares += (x[i] - mean) * (x[i] - mean);
  const double factor = 1 / std::sqrt(squares / static_cast<double>(length) + op.epsilon);
  for (int64_t i = 0; i < length; ++i) y[i] = static_cast<T>((x[i] - mean) * factor);
}

template <class T>
void normalize(const Norm& op, const Tensor& x, Tensor& y, int64_t length) {
  const T* from = x.elements<T>().data();
  T* to = y.elements<T>().data();
  parallel_pieces(y.count() / length, length, [&](int64_t first, int64_t count) {
    for (int64_t row = first; row < first + count; ++row)
      normalize_row(op, from + row * length, to + row * length, length);
  });
}

}  // namespace

Tensor compute(const Norm& op, const Call& call) {
  int64_t length = 1;
  for (const int axis : op.axes) length *= call.shape[axis];
  const std::vector<int> perm = with_axes_last(call.inputs[0].rank(), op.axes);
  std::vector<int> inverse(perm.size());
  for (int axis = 0; axis < std::ssize(perm); ++axis) inverse[perm[axis]] = axis;

  const Tensor rows = convert(StridedView::transposed(call.inputs[0], perm).to_tensor(), computed_type(call.dtype));
  Tensor y = Tensor::uninitialized(rows.dtype(), rows.shape());
  (rows.dtype() == DType::kF32 ? normalize<float> : normalize<double>)(op, rows, y, length);
  return StridedView::transposed(y, inverse).to_tensor();
}

}  // namespace tenon::cpu
