#include "cpu/compute.h"
#include "cpu/lines.h"
#include "cpu/reduction.h"

namespace tenon::cpu {

Tensor compute(const Scan& op, const Call& call) {
  const Tensor input = convert(call.inputs[0], working_type(call.dtype));
  Tensor result = Tensor::uninitialized(input.dtype(), call.shape);
  const Lines lines(call.shape, op.axis);
  visit_working_type(call.dtype, [&]<class T>(T) {
    using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;
    const T* x = input.elements<T>().data();
    T* y = result.elements<T>().data();
    const int64_t step = op.reverse ? -lines.stride : lines.stride;
    parallel_pieces(lines.count, lines.length, [&](int64_t first, int64_t count) {
      visit_reduction<Total>(op.reduction, [&](auto combine) {
        for (int64_t line = first; line < first + count; ++line) {
          Total total = identity_of<Total>(op.reduction, call.dtype);
          int64_t at = lines.offset(line, op.reverse ? lines.length - 1 : 0);
          for (int64_t i = 0; i < lines.length; ++i, at += step) {
            const Total after = combine(total, x[at]);
            y[at] = static_cast<T>(op.exclusive ? total : after);
            total = after;
          }
        }
      });
    });
  });
  return result;
}

}  // namespace tenon::cpu
