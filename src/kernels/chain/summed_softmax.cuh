// y = epilogue(the sum of weigh(softmax(x))) along a short axis, as where a detector takes the mean of a distribution
// of distances. A thread keeps one row in registers, and loads it kLanes at a time.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P>
DEVICE void summed_softmax(const P& problem) {
  constexpr int kLanes = P::Weights::kLanes, kLoads = P::kDepth / kLanes;
  release_dependents();
  const typename P::Index row = thread_in_grid<P>();
  wait_for_dependencies();
  if (row >= problem.count()) return;

  float values[P::kDepth], top = -__uint_as_float(0x7F800000), total = 0;
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const auto x = problem.load_x(row, i * kLanes);
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) values[i * kLanes + lane] = x.get(lane);
  }
#pragma unroll
  for (const float value : values) top = scalar::max(top, value);
#pragma unroll
  for (float& value : values) {
    value = kIsNarrowFloat<typename P::Weights::Out> ? quick::exp2((value - top) * quick::kLog2E)
                                                     : scalar::exp(value - top);
    total += value;
  }

  const float factor = 1 / total;
  Vec<float, 1> sum = {};
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const typename P::At at = {0, row, i * kLanes};
    Vec<float, kLanes> weights;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) weights.at[lane] = values[i * kLanes + lane] * factor;
    const auto terms = problem.weights().finish(at, problem.weights().load_sides(at), weights);
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) sum.at[0] += terms.get(lane);
  }
  finish_and_store(problem.sum(), {0, row, 0}, sum);
}

}  // namespace tenon::device
