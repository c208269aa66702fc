#pragma once

#include <span>
#include <utility>

#include "base/precision.h"
#include "doctor/hardware.h"

namespace tenon::doctor {

struct Rates {
  /// Dense operations a second, with sums in 32 bits. A multiplication and its addition count as two.
  std::vector<std::pair<Precision, double>> operations;
  double bytes_per_second = 0;
};

/// Those that a GPU has instructions for.
std::vector<Precision> precisions_of(int capability);
/// From its top clock and the width of its units. What is not known is left out.
Rates peak_rates(const FoundGpu& gpu);

/// A kernel that does nothing but one kind of arithmetic. Its entry is `rate(void* out, unsigned zero, int rounds)`.
struct RateKernel {
  Precision precision = Precision::kFp32;
  std::string source;
  double operations_per_block_round = 0;
  int rounds = 0;  ///< That take a millisecond or so.
};
constexpr int kRateThreads = 256;
std::vector<RateKernel> rate_kernels(int capability);

/// Runs those, and a large copy, on a GPU that Tenon supports. Takes about a second.
Rates measure_rates(int device);

}  // namespace tenon::doctor
