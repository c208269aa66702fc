// Small graphs that between them reach every family of kernels. Their data are halves and eighths, whose sums are
// exact, so a right result differs from the CPU backend's only by rounding.
#pragma once

#include <span>

#include "ir/graph.h"

namespace tenon::doctor {

struct KernelSample {
  std::string name;
  Graph graph;
  TensorMap inputs;
};

constexpr size_t kSamplePictureBytes = size_t{3} * 24 * 24;

/// One of them reads `picture`, which this fills. Both the host and the GPU must reach it at that address.
std::vector<KernelSample> kernel_samples(std::span<std::byte, kSamplePictureBytes> picture);

/// Eight residual blocks of 3x3 convolutions in fp16, to be timed.
KernelSample small_network();

}  // namespace tenon::doctor
