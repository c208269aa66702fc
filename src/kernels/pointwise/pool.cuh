// y[pixel, channel] = epilogue(combine over the window's taps that lie inside x), for any number of spatial axes and
// any layout. A thread makes kLanes channels of one pixel.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

#ifdef __CUDA_ARCH__
/// The greatest bytes, two to a register as 16-bit numbers. The lower byte of each is the neighbour's, and breaks only
/// ties.
template <class P>
DEVICE void pool_bytes(const P& problem, const typename P::At& at) {
  using T = typename P::Result;
  constexpr u32 kLeast = kSame<T, i8> ? 0x80808080 : 0;
  const auto greatest = [](u32 a, u32 b) { return kSame<T, i8> ? __vmaxs2(a, b) : __vmaxu2(a, b); };
  const auto origin = problem.origin(at.batch, at.row);
  u32 odd[P::kLanes / 4], even[P::kLanes / 4];
#pragma unroll
  for (int word = 0; word < P::kLanes / 4; ++word) odd[word] = even[word] = kLeast;
#pragma unroll(P::kTaps <= 25 ? P::kTaps : 4)
  for (int i = 0; i < P::kTaps; ++i) {
    const auto tap = problem.tap(i);
    Packed<T, P::kLanes> x;
#pragma unroll
    for (u32& quad : x.quads) quad = kLeast;
    if (problem.inside(origin, tap)) x = problem.load_x(origin.offset + tap.offset, at.column);
#pragma unroll
    for (int word = 0; word < P::kLanes / 4; ++word)
      odd[word] = greatest(odd[word], x.quads[word]), even[word] = greatest(even[word], x.quads[word] << 8);
  }
  Vec<T, P::kLanes> total;
#pragma unroll
  for (int lane = 0; lane < P::kLanes; ++lane)
    total.at[lane] = static_cast<T>((lane % 2 == 0 ? even : odd)[lane / 4] >> (lane % 4 / 2 * 16 + 8));
  finish_and_store(problem, at, total);
}

/// The greatest of float16, in pairs.
template <class P>
DEVICE void pool_halves(const P& problem, const typename P::At& at) {
  const auto origin = problem.origin(at.batch, at.row);
  Packed<f16, P::kLanes> lowest;
#pragma unroll
  for (u32& pair : lowest.pairs) pair = 0xFC00FC00;
  auto greatest = lowest;
#pragma unroll(P::kTaps <= 25 ? P::kTaps : 4)
  for (int i = 0; i < P::kTaps; ++i) {
    const auto tap = problem.tap(i);
    auto x = lowest;
    if (problem.inside(origin, tap)) x = problem.load_x(origin.offset + tap.offset, at.column);
#pragma unroll
    for (int word = 0; word < P::kLanes / 2; ++word)
      asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(greatest.pairs[word]) : "r"(x.pairs[word]));
  }
  Vec<float, P::kLanes> total;
#pragma unroll
  for (int lane = 0; lane < P::kLanes; ++lane) total.at[lane] = greatest.get(lane);
  finish_and_store(problem, at, total);
}
#endif

template <class P>
DEVICE void pool(const P& problem) {
  using T = typename P::Result;
  release_dependents();
  const typename P::Index thread = thread_in_grid<P>();
  wait_for_dependencies();
  if (thread >= problem.count()) return;

  const typename P::At at = problem.position(thread);
#if __CUDA_ARCH__ >= 900
  if constexpr (P::kGreatestBytes) return pool_bytes(problem, at);
#endif
#if __CUDA_ARCH__ >= 800
  if constexpr (P::kGreatestHalves) return pool_halves(problem, at);
#endif
  const auto origin = problem.origin(at.batch, at.row);
  Vec<T, P::kLanes> total;
#pragma unroll
  for (T& value : total.at) value = P::identity();
  int counted = 0;
#pragma unroll(P::kTaps <= 25 ? P::kTaps : 4)
  for (int i = 0; i < P::kTaps; ++i) {
    const auto tap = problem.tap(i);
    const bool inside = problem.inside(origin, tap);
    decltype(problem.load_x(0, 0)) x = {};
    if (inside) x = problem.load_x(origin.offset + tap.offset, at.column);
#pragma unroll
    for (int lane = 0; lane < P::kLanes; ++lane)
      total.at[lane] = inside ? P::combine(total.at[lane], x.get(lane)) : total.at[lane];
    counted += P::kCountPadding ? problem.inside_padding(origin, tap) : inside;
  }
  if constexpr (P::kMean)
#pragma unroll
    for (T& value : total.at) value = scalar::divide(value, static_cast<T>(greater(counted, 1)));
  finish_and_store(problem, at, total);
}

}  // namespace tenon::device
