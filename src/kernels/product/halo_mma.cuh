// A 2-D convolution of few channels on mma.sync. Where an implicit matrix product fetches every pixel once per tap,
// this brings a tile's input, halo included, into shared memory once, and keeps the weights there for all its tiles.
//
// A tile is kTileHeight by 16 pixels of kTileColumns channels. Its warps split it into kWarpsN groups of columns and
// into kBands rows each, so that a row of input, once in registers, serves every tap above and below it. The input has
// its channels last, starting on 16 bytes. The weights are [column, tap, kDepthBytes], with shuffled columns.
//
// With kGrouped a block fetches only the channels that it makes, and each warp multiplies only its own. Those
// are several groups of kGroupWidth, with zeros for weights between them.
#pragma once

#include "kernels/device/halo.cuh"
#include "kernels/device/merged_groups.cuh"
#include "kernels/device/product_tail.cuh"

namespace tenon::device {

template <class P>
struct HaloConvolution {
  using Index = typename P::Index;
  using Operand = typename P::Operand;
  static constexpr int kWarpColumns = P::kTileColumns / P::kWarpsN, kPairs = kWarpColumns / 16;
  using Sums = Fragment<P, kWarpColumns>;

  // With an odd number of 16-byte chunks from one to the next, eight rows fall in different banks.
  static constexpr int kPixelBytes = P::kSlabBytes + 16;
  static constexpr int kFilterBytes = P::kFilterHeight * P::kFilterWidth * P::kDepthBytes + 16;
  static constexpr int kLineBytes = P::kStrideX * divide_up(P::kHaloWidth, P::kStrideX) * kPixelBytes;
  static constexpr int kHaloBytes = P::kHaloHeight * kLineBytes;
  using Input = Halo<P, kPixelBytes, kLineBytes>;
  static_assert(P::kTileColumns * kFilterBytes + P::kSlots * kHaloBytes <= P::kSharedBytes);
  static_assert(P::kTileHeight * P::kWarpsN == P::kThreads / 32 * P::kBands && kWarpColumns % 16 == 0);

  struct Tile {
    Index image;
    int top, left;
  };

  const P& problem;
  const u32 weights;
  const int lane = threadIdx.x % 32;
  const int warp_row = threadIdx.x / 32 / P::kWarpsN * P::kBands;
  const int warp_column = threadIdx.x / 32 % P::kWarpsN * kWarpColumns;
  const Index first_column = blockIdx.y * P::kTileColumns;
  const u32 tiles_across = divide_up(problem.out_width(), 16);
  const u32 tiles_down = divide_up(problem.out_height(), P::kTileHeight);
  const Index tiles = problem.images() * tiles_down * tiles_across;

  DEVICE u32 halo_at(int slot) const { return weights + P::kTileColumns * kFilterBytes + slot * kHaloBytes; }
  DEVICE Tile tile_at(typename P::Unsigned index) const {
    index = problem.in_order(index, tiles);
    return {Index(index / (tiles_down * tiles_across)), int(index / tiles_across % tiles_down * P::kTileHeight),
            int(index % tiles_across * 16)};
  }

  DEVICE void fetch_weights() const {
    constexpr u32 kChunks = kFilterBytes / 16 - 1;
    const char* const from = reinterpret_cast<const char*>(problem.b()) + first_column * kChunks * 16;
#pragma unroll 4
    for (u32 i = threadIdx.x; i < P::kTileColumns * kChunks; i += P::kThreads) {
      ChunkCopy copy;
      copy.begin(weights + (i + i / kChunks) * 16, from + i * 16, 16), copy.end();
    }
  }

  DEVICE void fetch_halo(Index index, int slot) const {
    const Tile tile = tile_at(index);
    Input::template fetch<P::kThreads>(problem, halo_at(slot), tile.image, tile.top, tile.left,
                                       P::kGrouped ? first_column * sizeof(Operand) : 0);
  }

  DEVICE void multiply(Sums (&sums)[P::kBands], int slot) const {
    const u32 pixels = halo_at(slot) + warp_row * P::kStrideY * kLineBytes + lane % 16 * kPixelBytes + lane / 16 * 16 +
                       (P::kGrouped ? warp_column * sizeof(Operand) : 0);
    const u32 filters = weights + (warp_column + lane / 16 * 8 + lane % 8) * kFilterBytes + lane / 8 % 2 * 16;
#pragma unroll(P::kDepthBytes* kPairs > 192 ? 1 : P::kFilterWidth)
    for (int across = 0; across < P::kFilterWidth; ++across)
#pragma unroll
      for (int k = 0; k < P::kDepthBytes; k += 32) {
        u32 b[P::kFilterHeight][kPairs][4];
#pragma unroll
        for (int i = 0; i < P::kFilterHeight * kPairs; ++i)
          load_matrices(b[i / kPairs][i % kPairs], filters + i % kPairs * 16 * kFilterBytes +
                                                       (i / kPairs * P::kFilterWidth + across) * P::kDepthBytes + k);
        multiply_lines<P>(sums, b, [&](u32(&a)[4], int line) {
          load_matrices(a, pixels + line * kLineBytes + Input::offset_in_line(across * P::kDilationX) + k);
        });
      }
  }

  DEVICE void separate_groups(Sums (&sums)[P::kBands], const Tile& tile) const {
    constexpr int kDepth = P::kDepthBytes / sizeof(Operand), kTaps = P::kFilterHeight * P::kFilterWidth;
    const Index first = first_column + warp_column;
    keep_groups_apart(
        problem, sums, first,
        [&](int band, int half) {
          return OutputPixel<Index>{tile.image, tile.top + warp_row + band, tile.left + Sums::row_of(half)};
        },
        [&](int row, int tap, int k) { return problem.b()[((first + row) * kTaps + tap) * kDepth + k]; });
  }

  DEVICE void make_tile(Index index, int slot) const {
    const Tile tile = tile_at(index);
    const auto corner = [&](int band) {
      const Index y = lesser<Index>(tile.top + warp_row + band, problem.out_height() - 1);
      const Index line = (tile.image * problem.out_height() + y) * problem.out_width();
      return Corner<Index>{0, line + tile.left, first_column + warp_column, line + problem.out_width()};
    };
    Sums sums[P::kBands];
#pragma unroll
    for (Sums& band : sums) band.start(problem, 0, first_column + warp_column);
    ProductTail<Sums, P::kBands, P::kEarlySides> tail;
    tail.load_sides(problem, corner);
    multiply(sums, slot);
    if constexpr (P::kGrouped && sizeof(Operand) > 1)
      if constexpr (P::kGroupWidth < kWarpColumns) separate_groups(sums, tile);
    tail.store(problem, sums, corner, P::kRaggedHeight ? problem.out_height() - tile.top - warp_row : P::kBands);
  }
};

template <class P>
DEVICE void halo_mma(const P& problem) {
  extern __shared__ __align__(128) char shared[];
  release_dependents();
  const HaloConvolution<P> conv{problem, shared_address(shared)};
  conv.fetch_weights();
  if (conv.warp_row == 0) HaloConvolution<P>::Sums::prefetch_scales(problem, 0, conv.first_column + conv.warp_column);
  wait_for_dependencies();
  conv.fetch_halo(blockIdx.x, 0);
  int slot = 0;
  for (typename P::Index tile = blockIdx.x; tile < conv.tiles; tile += gridDim.x, slot = P::kSlots - 1 - slot) {
    const bool more = tile + gridDim.x < conv.tiles;
    ChunkCopy::close_group();
    ChunkCopy::wait_for_groups<0>();
    __syncthreads();  // This halo has arrived, and every warp has finished with the other.
    if (P::kSlots == 2 && more) conv.fetch_halo(tile + gridDim.x, 1 - slot);
    conv.make_tile(tile, slot);
    if (P::kSlots == 1 && more) {
      __syncthreads();  // Every warp has finished with the only halo.
      conv.fetch_halo(tile + gridDim.x, 0);
    }
  }
}

}  // namespace tenon::device
