// The sum of scatter.cuh, for few places. `parts` blocks share a row: each adds its updates to bins in shared memory,
// and then its bins to y. A bin has kCopies copies in neighbouring banks, so that a warp's threads seldom collide.
// With kCounts a row's updates are all one value, and bins count them, which shared memory does natively.
#pragma once

#include "kernels/ordering/scatter.cuh"

namespace tenon::device {

template <class P>
DEVICE void histogram(const P& problem) {
  using Index = typename P::Index;
  using T = typename P::Result;
  using Bin = typename P::Bin;
  constexpr int kStride = P::kThreads * P::kLanes, kTile = P::kItems * kStride;
  __shared__ Bin bins[P::kMostPlaces * P::kCopies];

  release_dependents();
  const Index block = blockIdx.x, row = block / problem.parts(), part = block % problem.parts();
  const int places = problem.places(), thread = threadIdx.x;
  for (int i = thread; i < places * P::kCopies; i += P::kThreads) bins[i] = 0;
  __syncthreads();  // The bins are clear.
  wait_for_dependencies();

  for (Index first = part * kTile + thread * P::kLanes; first < problem.count(); first += problem.parts() * kTile) {
    decltype(problem.load_index(0, 0)) indices[P::kItems];
    decltype(problem.load_update(0, 0)) updates[P::kItems];
#pragma unroll
    for (int item = 0; item < P::kItems; ++item) {
      // No load is conditional, so all are in flight together.
      const Index i = lesser(first + item * kStride, problem.count() - P::kLanes);
      indices[item] = problem.load_index(row, i);
      if constexpr (!P::kCounts) updates[item] = problem.load_update(row, i);
    }
#pragma unroll
    for (int item = 0; item < P::kItems; ++item)
#pragma unroll
      for (int lane = 0; lane < P::kLanes; ++lane) {
        const int place = place_of(problem, indices[item].get(lane), places);
        Bin amount = 1;
        if constexpr (!P::kCounts) amount = static_cast<Bin>(updates[item].get(lane));
        if (place >= 0 && first + item * kStride < problem.count())
          combine_atomically<P>(&bins[place * P::kCopies + thread % P::kCopies], amount);
      }
  }
  __syncthreads();  // The bins are complete.

  for (int place = thread; place < places; place += P::kThreads) {
    Bin sum = 0;
#pragma unroll 8
    for (int copy = 0; copy < P::kCopies; ++copy)
      sum = scalar::add(sum, bins[place * P::kCopies + (copy + thread) % P::kCopies]);
    if (sum == 0) continue;
    T amount = static_cast<T>(sum);
    if constexpr (P::kCounts) amount = scalar::multiply(amount, static_cast<T>(problem.load_update(row, 0).get(0)));
    combine_atomically<P>(problem.target(row, place), amount);
  }
}

}  // namespace tenon::device
