// Two convolutions of few channels, and perhaps a 1x1 after them. halo_chain.cuh has the kernel.
#pragma once

#include <array>
#include <vector>

#include "kernels/gpus/target.h"
#include "kernels/task/group.h"

namespace tenon {

constexpr int parts_in(int whole, int part) { return (whole + part - 1) / part; }

struct HaloLayer {
  enum class Kind : uint8_t {
    kDense,
    kStem,
    kDepthwise,
    kFromRegisters,  ///< The third.
  };

  const Task* task = nullptr;
  Kind kind = Kind::kDense;
  DType operand = DType::kF16;  ///< In which it reads its input.
  int channels = 0;
  int filters = 0;
  int side_bytes = 0;  ///< Of registers, for each output.
  /// A stem's pixels in one load, and the pixels left of its halo that let such loads start on a multiple of that.
  int span = 1, shift = 0;
  /// Its halo has a plane for each chunk of 16 bytes, which needs no padding. Copies into such planes are slower.
  bool planar = false;
  int input_size = 0;  ///< Of an element that the first layer loads.

  const Window& window() const { return std::get<Conv>(task->op).window; }
  int padded_filters() const { return parts_in(filters, 16) * 16; }
  /// The instructions along the depth, for one row of taps.
  int steps() const;
  int weight_bytes() const;
  /// The chunks of 16 bytes that a pixel of its halo has room for.
  int chunks() const;
  /// From one pixel of its halo to the next.
  int pixel_bytes() const;
};

/// How the warps share one layer of a tile. halo_layer.cuh explains the words.
struct LayerTiling {
  int height = 0, width = 0;  ///< Of its output.
  int bands = 1;
  int splits = 1;     ///< Of its filters.
  bool held = false;  ///< Its weights stay in registers.
};

struct TiledLayer : HaloLayer, LayerTiling {
  int columns() const { return padded_filters() / splits; }
  /// How many adjacent filters a thread has, and how many of those its epilogue takes at once.
  int run() const;
  int lanes() const;
  int halo_height() const;
  int halo_width() const;
  int line_bytes() const;
  bool has_early_sides() const { return side_bytes * bands * columns() / 8 <= 24; }
};

struct HaloChain {
  std::vector<TiledLayer> layers;
  int warps = 0;
  int resident = 0;      ///< Blocks that a multiprocessor has room for.
  int together = 0;      ///< Those of them that it gets.
  int shared_bytes = 0;  ///< To ask for, which may be more than it uses.
  double estimated_us = 0;
};

/// Shared memory starts with a copy of the first `staged_bytes` of the packed weights. The halos follow.
struct HaloChainLayout {
  explicit HaloChainLayout(const HaloChain& chain);

  std::array<int, 3> terms_at = {}, weights_at = {}, halo_at = {}, chunk_bytes = {};
  int staged_bytes = 0, packed_bytes = 0, shared_bytes = 0;
};

/// The few ways to tile the layers that are worth timing.
std::vector<HaloChain> tile_halo_chain(const std::vector<HaloLayer>& layers, const Group& group, const Target& target);

/// All weights, biases and scales, as uint8.
Tensor pack_halo_chain(const HaloChain& chain);

}  // namespace tenon
