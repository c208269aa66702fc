// A depthwise convolution with a 1x1 before it, after it, or both. separable.cuh has the kernel.
#pragma once

#include <optional>

#include "kernels/product/gemm.h"

namespace tenon {

/// The hidden channels that a warp takes at a time.
constexpr int kPartChannels = 16;

struct SeparableChain {
  std::optional<Gemm> expand;
  const Task* depthwise = nullptr;
  std::optional<Gemm> project;

  const Window& window() const { return std::get<Conv>(depthwise->op).window; }
  int parts() const { return static_cast<int>(depthwise->output.shape[1].constant()) / kPartChannels; }
  /// The instructions along the expansion's depth.
  int depth_steps() const;
  /// The projection's, padded to pairs of instructions.
  int columns() const;
  /// How many adjacent hidden channels a thread has. Only an expansion can choose their order.
  int hidden_run() const { return expand ? 4 : 2; }
  /// Of one part's weights.
  int part_bytes() const;
};

/// All weights but the projection's bias, as uint8, part by part.
Tensor pack_separable_weights(const SeparableChain& chain);

}  // namespace tenon
