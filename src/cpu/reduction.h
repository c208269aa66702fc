// What the primitives that take a Reduction share.
#pragma once

#include <limits>
#include <type_traits>

#include "base/dtype.h"
#include "ir/ops.h"
#include "ir/scalar_math.h"

namespace tenon::cpu {

/// The result over no elements of the type `stored`, in its working type T.
template <class T>
T identity_of(Reduction reduction, DType stored) {
  if (reduction != Reduction::kMin && reduction != Reduction::kMax) return reduction == Reduction::kProduct ? 1 : 0;
  return visit_dtype(stored, [&]<class Stored>(Stored) -> T {
    if constexpr (std::is_integral_v<Stored>) {
      using Limits = std::numeric_limits<Stored>;
      return static_cast<T>(reduction == Reduction::kMin ? Limits::max() : Limits::min());
    } else {
      return reduction == Reduction::kMin ? std::numeric_limits<T>::infinity() : -std::numeric_limits<T>::infinity();
    }
  });
}

/// Calls `function` with the functor that combines two elements. That of a mean is the sum's.
template <class T, class Function>
void visit_reduction(Reduction reduction, Function function) {
  switch (reduction) {
    case Reduction::kSum:
    case Reduction::kMean: return function([](T a, T b) { return scalar::add(a, b); });
    case Reduction::kProduct: return function([](T a, T b) { return scalar::multiply(a, b); });
    case Reduction::kMin: return function([](T a, T b) { return scalar::min(a, b); });
    case Reduction::kMax: return function([](T a, T b) { return scalar::max(a, b); });
  }
}

template <class T>
T mean_of(T sum, int64_t count) {
  return count == 0 ? 0 : sum / static_cast<T>(count);
}

}  // namespace tenon::cpu
