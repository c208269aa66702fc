// Notices what would make a run's results wrong. A thread gathers what it sees in registers, with no branch and no
// store among its other work, and reports when the kernel is over.
#pragma once

#include "base/step_fault.h"
#include "kernels/device/common.cuh"

namespace tenon::device {

class Watch {
 public:
  Watch() = default;
  Watch(const Watch&) = delete;  // What a copy saw would be lost.

  /// For values on their way to float16. Infinities and NaN pass, since they are the model's or the input's own, or
  /// have been reported where they arose. Without kSigned, negative values pass too. Lanes that are not
  /// `real` lie past the output's edge and hold anything.
  template <bool kSigned, int kCount>
  DEVICE void narrowing(const Vec<float, kCount>& values, bool real = true) {
    // Taken as integers, the magnitudes that overflow are an interval. Doubling drops the sign.
    constexpr u32 kFactor = kSigned ? 2 : 1, kFirst = kFactor * 0x477FF000U, kEnd = kFactor * 0x7F800000U;
    u32 least = ~0U;
#pragma unroll
    for (const float value : values.at) least = lesser(least, kFactor * __float_as_uint(value) - kFirst);
    overflowed_ |= real & (least < kEnd - kFirst);
  }

  /// Gives the index back.
  template <class T>
  DEVICE T valid_index(T index, T size, bool real = true) {
    if (real && !scalar::is_valid_index(index, size)) bad_index(index, size);
    return index;
  }
  DEVICE void bad_index(i64 index, i64 size) { fault_ = {index, size + 1}; }

  DEVICE i64 report(i64 value, i64 kind, bool real) {
    if (real && kind != 0) fault_ = {value, kind};
    return value;
  }

  /// Forgets what it has told, so that the compiler drops a later call.
  DEVICE void tell(StepFault* record) {
    if (overflowed_) record->kind = StepFault::kOverflow;
    if (fault_.kind != 0) *record = fault_;
    overflowed_ = false, fault_.kind = 0;
  }

 private:
  bool overflowed_ = false;
  StepFault fault_ = {};
};

}  // namespace tenon::device
