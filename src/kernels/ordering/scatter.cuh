// y[row, index[row, i]] = combine(itself, update[row, i]), in place. y has elements of 4 or 8 bytes.
// A thread takes one update and applies it atomically. With kOwners > 0 that many threads instead share out a row's
// places, and each applies the updates for its own in their order.
#pragma once

#include "kernels/device/bits.cuh"

namespace tenon::device {

/// The place that an index names, or -1 if it is out of range.
template <class P, class Stored, class Index>
DEVICE Index place_of(const P& problem, Stored index, Index places) {
  const auto place = index + (scalar::is_negative(index) ? places : 0);
  if (!scalar::is_negative(place) && place < static_cast<decltype(place)>(places)) return static_cast<Index>(place);
  problem.dropped(index, places);
  return -1;
}

template <class P, class T>
DEVICE void combine_atomically(T* target, T value) {
#ifdef __CUDA_ARCH__
  if constexpr (P::kSum && scalar::kIsFloat<T>) {
    atomicAdd(target, value);
  } else if constexpr (P::kSum) {
    atomicAdd(reinterpret_cast<Bits<T>*>(target), to_bits(value));
  } else if constexpr (P::kMin && !scalar::kIsFloat<T>) {
    atomicMin(target, value);
  } else if constexpr (P::kMax && !scalar::kIsFloat<T>) {
    atomicMax(target, value);
  } else {
    Bits<T>* const word = reinterpret_cast<Bits<T>*>(target);
    for (Bits<T> seen = *static_cast<volatile Bits<T>*>(word);;) {
      const Bits<T> expected = seen, wanted = to_bits(P::combine(from_bits<T>(seen), value));
      if (wanted == expected || (seen = atomicCAS(word, expected, wanted)) == expected) break;
    }
  }
#else
  *target = P::combine(*target, value);
#endif
}

template <class P>
DEVICE void scatter(const P& problem) {
  using Index = typename P::Index;
  using T = typename P::Result;

  release_dependents();
  const Index thread = thread_in_grid<P>(), rows = problem.rows(), count = problem.count();
  wait_for_dependencies();
  if constexpr (P::kOwners > 0) {
    const Index row = thread % rows, owner = thread / rows;
    if (owner >= P::kOwners) return;
    for (Index i = 0; i < count; ++i) {
      const Index place = place_of(problem, problem.load_index(row, i).get(0), problem.places());
      if (place < 0 || place % P::kOwners != owner) continue;
      T* const target = problem.target(row, place);
      *target = P::combine(*target, static_cast<T>(problem.load_update(row, i).get(0)));
    }
  } else if (thread < rows * count) {
    const Index row = P::kAxisIsInner ? thread / count : thread % rows;
    const Index i = P::kAxisIsInner ? thread % count : thread / rows;
    const T update = static_cast<T>(problem.load_update(row, i).get(0));
    const Index place = place_of(problem, problem.load_index(row, i).get(0), problem.places());
    if (place >= 0) combine_atomically<P>(problem.target(row, place), update);
  }
}

}  // namespace tenon::device
