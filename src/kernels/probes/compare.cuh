// *verdict = 1 if two flat buffers differ anywhere by more than a rounding of their type.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

template <class P>
DEVICE void compare(const P& problem) {
  release_dependents();
  const typename P::Index i = thread_in_grid<P>();
  wait_for_dependencies();
  if (i >= problem.count()) return;
  const auto a = widen(problem.actual()[i]), b = widen(problem.expected()[i]);
  bool same = a == b || (a != a && b != b);
  if constexpr (scalar::kIsFloat<decltype(+a)>)
    same |= scalar::abs(a - b) <= P::tolerance() * scalar::abs(b) + P::floor();
  if constexpr (kIsByteInteger<decltype(widen(*problem.actual()))>) same |= scalar::abs(a - b) <= P::floor();
  if (!same) *problem.verdict() = 1;
}

}  // namespace tenon::device
