// What a kernel leaves for the host when its results cannot be trusted. Kernels include this file too.
#pragma once

namespace tenon {

/// Each step of a program has one, in host memory that starts as zeros. The layout is part of the engine format.
struct alignas(16) StepFault {
  /// In place of `kind`: a finite value became an infinity when it was rounded to float16.
  static constexpr long long kOverflow = -1;

  long long index;
  /// 0 for no fault, kOverflow, or 1 more than the size that `index` lies outside of. Below kOverflow, the two words
  /// hold a sparse network's status: see sparse_status.h.
  long long kind;
};

}  // namespace tenon
