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
  /// Of what the depthwise filter reads, and of what it gives: 1 or 2.
  int hidden_bytes() const { return size_of(depthwise->inputs[0].dtype); }
  int filtered_bytes() const { return size_of(depthwise->output.dtype); }
  /// The instructions along the expansion's depth, which take 32 bytes each.
  int depth_steps() const;
  /// The projection's, padded to pairs of instructions.
  int columns() const;
  /// How many adjacent hidden channels a thread has. Only an expansion or a filter of bytes can choose their order.
  int hidden_run() const { return expand || hidden_bytes() == 1 ? 4 : 2; }
  /// Of one part's weights.
  int part_bytes() const;
};

/// All weights but the projection's bias and scale, as uint8, part by part.
Tensor pack_separable_weights(const SeparableChain& chain);

}  // namespace tenon
