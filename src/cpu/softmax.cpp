#include "cpu/compute.h"
#include "cpu/lines.h"
#include "ir/scalar_math.h"

namespace tenon::cpu {
namespace {

template <class T>
void softmax_line(const T* x, T* y, int64_t length, int64_t stride, bool log) {
  const int64_t end = length * stride;
  T largest = x[0];
  for (int64_t i = 0; i < end; i += stride) largest = scalar::max(largest, x[i]);
  double sum = 0;
  for (int64_t i = 0; i < end; i += stride) sum += y[i] = scalar::exp(x[i] - largest);
  const T total = static_cast<T>(log ? scalar::log(sum) : sum);
  for (int64_t i = 0; i < end; i += stride) y[i] = log ? x[i] - largest - total : y[i] / total;
}

template <class T>
void softmax(const Softmax& op, const Tensor& x, Tensor& y) {
  const Lines lines(y.shape(), op.axis);
  const T* from = x.elements<T>().data();
  T* to = y.elements<T>().data();
  parallel_pieces(lines.count, lines.length, [&](int64_t first, int64_t count) {
    for (int64_t line = first; line < first + count; ++line) {
      const int64_t offset = lines.offset(line, 0);
      softmax_line(from + offset, to + offset, lines.length, lines.stride, op.log);
    }
  });
}

}  // namespace

Tensor compute(const Softmax& op, const Call& call) {
  const Tensor x = convert(call.inputs[0], computed_type(call.dtype));
  Tensor y = Tensor::uninitialized(x.dtype(), call.shape);
  (x.dtype() == DType::kF32 ? softmax<float> : softmax<double>)(op, x, y);
  return y;
}

}  // namespace tenon::cpu
