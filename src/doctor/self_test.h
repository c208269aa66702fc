// `tenon doctor --self-test`: every family of kernels against the CPU backend, on the user's own GPU.
#pragma once

#include "doctor/samples.h"
#include "jit/jit.h"
#include "kernels/gpus/target.h"

namespace tenon::doctor {

/// One method of one family, with one type of operand.
struct KernelCheck {
  std::string family;
  std::string variant;
  std::string sample;
  std::string failure;  ///< Empty if it passed.
};

/// Compiles the best candidate of each method that the samples reach on that architecture, with its best kernels and
/// its portable ones. With a `device`, runs each among the generic kernels of its sample, and compares the outputs.
std::vector<KernelCheck> check_kernels(std::span<const KernelSample> samples, const std::string& arch, const Jit& jit,
                                       std::optional<int> device);

struct SelfTest {
  int device = 0;
  std::string arch;
  int nvrtc = 0;
  std::vector<KernelCheck> checks;
  std::string network;
  std::optional<double> network_ms;  ///< None if a check failed.
  double seconds = 0;
};

/// Uses no cache.
SelfTest self_test(int device);

}  // namespace tenon::doctor
