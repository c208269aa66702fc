#include <algorithm>

#include "cpu/reduction.h"
#include "cpu/window.h"

namespace tenon::cpu {
namespace {

template <class T>
void pool_block(const Pool& op, const WindowGeometry& geometry, const PlaneBlock& block, T identity, const T* x, T* y,
                const int64_t* divisors) {
  for (int64_t plane = block.first_plane; plane < block.end_plane; ++plane) {
    const T* from = x + plane * geometry.inputs();
    T* to = y + plane * geometry.outputs() + block.first_output;
    const auto combine_runs = [&](auto combine) {
      for (const TapRun& run : block.runs)
        update_run(to + run.output, from + run.input, run.count, geometry.step(), combine);
    };
    std::fill_n(to, block.outputs, identity);
    if (op.reduction == Reduction::kMax) {
      combine_runs([](T a, T b) { return scalar::max(a, b); });
    } else {
      combine_runs([](T a, T b) { return scalar::add(a, b); });
    }
    if (op.reduction == Reduction::kMean)
      for (int64_t i = 0; i < block.outputs; ++i) to[i] = mean_of(to[i], divisors[block.first_output + i]);
  }
}

}  // namespace

Tensor compute(const Pool& op, const Call& call) {
  const Tensor x = convert(call.inputs[0], working_type(call.dtype));
  Tensor y = Tensor::uninitialized(x.dtype(), call.shape);
  const WindowGeometry geometry(op.window, call);
  Tensor table = Tensor::uninitialized(DType::kI64, {op.reduction == Reduction::kMean ? geometry.outputs() : 0});
  int64_t* divisors = table.elements<int64_t>().data();
  for (int64_t i = 0; i < table.count(); ++i) divisors[i] = geometry.taps_inside(i, op.count_padding);

  for_each_plane_block(geometry, call.shape[0] * call.shape[1], [&](const PlaneBlock& block) {
    visit_working_type(call.dtype, [&]<class T>(T) {
      pool_block(op, geometry, block, identity_of<T>(op.reduction, call.dtype), x.elements<T>().data(),
                 y.elements<T>().data(), divisors);
    });
  });
  return y;
}

}  // namespace tenon::cpu
