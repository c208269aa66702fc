#include <algorithm>

#include "base/index_fault.h"
#include "cpu/compute.h"
#include "cpu/lines.h"
#include "cpu/reduction.h"
#include "cpu/strided.h"

namespace tenon::cpu {
namespace {

/// `indices` and `updates` have one shape.
template <class T, class Combine>
void scatter(const Scatter& op, const Tensor& indices, bool has_sign, const Tensor& updates, Tensor& result,
             Combine combine) {
  const Lines from(indices.shape(), op.axis), to(result.shape(), op.axis);
  const int64_t* index = indices.elements<int64_t>().data();
  const T* update = updates.elements<T>().data();
  T* y = result.elements<T>().data();
  parallel_pieces(from.count, from.length, [&](int64_t first, int64_t count) {
    for (int64_t line = first; line < first + count; ++line) {
      T* const places = y + to.offset(line, 0);
      for (int64_t i = 0, at = from.offset(line, 0); i < from.length; ++i, at += from.stride) {
        const int64_t place = has_sign && index[at] < 0 ? index[at] + to.length : index[at];
        if (place >= 0 && place < to.length)
          places[place * to.stride] = combine(places[place * to.stride], update[at]);
        else if (op.needs_valid_indices)
          throw BadIndex(index[at], to.length);
      }
    }
  });
}

}  // namespace

Tensor compute(const Scatter& op, const Call& call) {
  const Tensor &indices = call.inputs[1], &updates = call.inputs[2];
  if (indices.count() == 0 || updates.count() == 0) return call.inputs[0];
  std::vector<int64_t> shape = call.shape;
  shape[op.axis] = std::max(indices.shape()[op.axis], updates.shape()[op.axis]);
  // A float summed one element at a time stops growing after some millions of them.
  const DType dtype = is_float(call.dtype) && op.reduction == Reduction::kSum ? DType::kF64 : working_type(call.dtype);
  const auto spread = [&](const Tensor& tensor, DType type) {
    return StridedView::broadcast(convert(tensor, type), shape).to_tensor();
  };

  Tensor result = Tensor::uninitialized(dtype, call.shape);
  convert(call.inputs[0].dtype(), call.inputs[0].data(), dtype, result.data(), result.count());
  visit_working_type(dtype, [&]<class T>(T) {
    const auto scatter_with = [&](auto combine) {
      scatter<T>(op, spread(indices, DType::kI64), !is_unsigned(indices.dtype()), spread(updates, dtype), result,
                 combine);
    };
    if (op.reduction)
      visit_reduction<T>(*op.reduction, scatter_with);
    else
      scatter_with([](T, T update) { return update; });
  });
  return result;
}

}  // namespace tenon::cpu
