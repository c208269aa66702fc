// A 2-D convolution on Hopper whose weights fit in shared memory. They stay there, and a patch's input is fetched once
// for all taps, where an implicit matrix product fetches it for each.
//
// A patch is 8 * kBands by 8 pixels of kTileColumns channels, which are one of kParts parts of the output's. Each
// warpgroup makes whole patches, and fills its own kSlots slots by TMA. A slot has a plane for each remainder of a
// position over the strides, and for each kRowBytes of channels. One tap's pixels are then neighbours in a plane, so a
// tap only moves the address that wgmma reads from.
//
// With kGroupWidth each part is a merged group (see merged_groups.h), and reads only the channels that it makes.
#pragma once

#include "kernels/device/merged_groups.cuh"
#include "kernels/device/wgmma.cuh"

namespace tenon::device {

/// A thread's two rows are the pixel `upper` and the one below it. Those to their right are four lanes on.
template <class Index>
struct PatchCorner : ScatteredCorner<Index> {
  OutputPixel<Index> upper;
};

/// The kernel keeps kOwnBytes of shared memory, at kOwn, for constants that arrive with the weights.
template <class P, int kOwnBytes>
struct HaloPatches {
  using Index = typename P::Index;
  using Sums = Fragment<P, P::kTileColumns>;
  static constexpr int kGroups = P::kThreads / 128, kBlocks = divide_up(32 * P::kDepthSlices, P::kRowBytes);
  static constexpr int kPlanes = P::kStrideY * P::kStrideX * kBlocks;
  static constexpr int kBoxBytes = P::kPlaneHeight * P::kPlaneWidth * P::kRowBytes;
  static constexpr int kPlaneBytes = divide_up(kBoxBytes, 8 * P::kRowBytes) * 8 * P::kRowBytes;
  static constexpr int kTapBytes = P::kDepthSlices * 32 * P::kTileColumns;
  static constexpr int kWeightBytes = P::kFilterHeight * P::kFilterWidth * kTapBytes;

  // Offsets in shared memory.
  static constexpr int kWeights = kGroups * P::kSlots * kPlanes * kPlaneBytes;
  static constexpr int kOwn = kWeights + kWeightBytes;
  static constexpr int kConstantsArrived = kOwn + kOwnBytes;
  static constexpr int kFull = kConstantsArrived + 8;
  static_assert(kFull + 8 * kGroups * P::kSlots <= P::kSharedBytes);

  struct Patch {
    Index image;
    int top, left;
  };

  const P& problem;
  const u32 base;
  // The shuffle tells the compiler that a warp agrees, so that descriptors can stay in uniform registers.
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0), group = warp / 4;
  const int part = P::kParts > 1 ? blockIdx.y : 0;
  const u32 across = divide_up(problem.out_width(), 8), down = divide_up(problem.out_height(), 8 * P::kBands);
  const Index patches = problem.images() * down * across;

  DEVICE u32 slot_at(int slot) const { return base + (group * P::kSlots + slot) * kPlanes * kPlaneBytes; }
  DEVICE u32 full(int slot) const { return base + kFull + 8 * (group * P::kSlots + slot); }
  DEVICE Patch patch_of(typename P::Unsigned index) const {
    index = problem.in_order(index, patches);
    return {Index(index / (down * across)), int(index / across % down * 8 * P::kBands), int(index % across * 8)};
  }

  DEVICE void fetch(const Patch& patch, int slot) const {
    const int top = patch.top * P::kStrideY - problem.pad_top(), left = patch.left * P::kStrideX - problem.pad_left();
    const int first = P::kGroupWidth > 0 ? part * P::kTileColumns : 0;
    barrier_expect(full(slot), kPlanes * kBoxBytes);
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane) {
      const int channel = first + plane % kBlocks * P::kRowBytes / sizeof(typename P::Operand), phase = plane / kBlocks;
      load_box(slot_at(slot) + plane * kPlaneBytes, problem.input(), full(slot),
               Coordinates<4>{{channel, left + phase % P::kStrideX, top + phase / P::kStrideX, int(patch.image)}});
    }
  }

  DEVICE void multiply(Sums (&sums)[P::kBands], int slot) const {
    const u64 pixels = patch_at<P::kRowBytes, P::kPlaneWidth>(slot_at(slot)),
              weights = core_matrices_at(base + kWeights);
#pragma unroll
    for (Sums& band : sums) pin(band.sum);
    wgmma_begin();
#pragma unroll
    for (int tap = 0; tap < P::kFilterHeight * P::kFilterWidth; ++tap) {
      const int y = tap / P::kFilterWidth * P::kDilationY, x = tap % P::kFilterWidth * P::kDilationX;
      const int first_plane = (y % P::kStrideY * P::kStrideX + x % P::kStrideX) * kBlocks;
#pragma unroll
      for (int k = 0; k < 32 * P::kDepthSlices; k += 32)
#pragma unroll
        for (int band = 0; band < P::kBands; ++band) {
          const int pixel = (8 * band + y / P::kStrideY) * P::kPlaneWidth + x / P::kStrideX;
          const int a = (first_plane + k / P::kRowBytes) * kPlaneBytes + pixel * P::kRowBytes + k % P::kRowBytes;
          wgmma<typename P::Operand, false>(sums[band].sum, pixels + a / 16,
                                            weights + (tap * kTapBytes + k * P::kTileColumns) / 16);
        }
    }
    wgmma_close_group();
    wgmma_wait<0>();
#pragma unroll
    for (Sums& band : sums) pin(band.sum);
  }

  DEVICE OutputPixel<Index> pixel_at(const Patch& patch, int band, int half) const {
    return {patch.image, patch.top + 8 * band + warp % 4 * 2 + half, patch.left + int(threadIdx.x % 32 / 4)};
  }

  DEVICE void separate_groups(Sums (&sums)[P::kBands], const Patch& patch) const {
    keep_groups_apart(
        problem, sums, part * P::kTileColumns, [&](int band, int half) { return pixel_at(patch, band, half); },
        [&](int row, int tap, int k) {
          const int byte = k * sizeof(typename P::Operand);
          const int matrix = (byte / 32 * P::kTileColumns / 8 + row / 8) * 2 + byte / 16 % 2;
          return *reinterpret_cast<const typename P::Operand*>(dynamic_shared() + kWeights + tap * kTapBytes +
                                                               matrix * 128 + row % 8 * 16 + byte % 16);
        });
  }

  DEVICE PatchCorner<Index> corner(const Patch& patch, int band) const {
    PatchCorner<Index> corner = {{0, part * P::kTileColumns}, pixel_at(patch, band, 0)};
    const Index x = corner.upper.x;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Index y = corner.upper.y + half;
      const Index line =
          patch.image * problem.out_height() + (P::kRaggedRows ? lesser(y, problem.out_height() - 1) : y);
      corner.rows[half] = line * problem.out_width() + (P::kRaggedRows ? lesser(x, problem.out_width() - 1) : x);
      corner.real[half] = y < problem.out_height() && x < problem.out_width();
    }
    return corner;
  }

  /// One thread calls `load_own(barrier)`. For each patch, `make(corner, add_products)` must call `add_products(sums)`
  /// once. `corner(band)` says where a warp's sums belong.
  template <class LoadOwn, class Make>
  DEVICE void run(LoadOwn load_own, Make make) const {
    release_dependents();
    if (warp == 0 && elect_one()) {
      prefetch(problem.input());
      for (int i = 0; i <= kGroups * P::kSlots; ++i) barrier_init(base + kConstantsArrived + 8 * i, 1);
      publish_barriers();
      barrier_expect(base + kConstantsArrived, kWeightBytes + kOwnBytes);
      load_bytes(base + kWeights, problem.weights() + part * kWeightBytes, base + kConstantsArrived, kWeightBytes);
      load_own(base + kConstantsArrived);
      if (part == 0) prefetch_next_weights(problem);
    }
    __syncthreads();  // The barriers exist.
    const Index stride = kGroups * gridDim.x;
    Index index = group * gridDim.x + blockIdx.x;
    if (index >= patches) return;
    Patch patch = patch_of(index);
    wait_for_dependencies();
    if (warp % 4 == 0 && elect_one()) {
      fetch(patch, 0);
      for (int slot = 1; slot < P::kSlots && index + slot * stride < patches; ++slot)
        fetch(patch_of(index + slot * stride), slot);
    }
    barrier_wait(base + kConstantsArrived, 0);
    for (RingPosition<P::kSlots> ring;; ring.advance()) {
      make([&](int band) { return corner(patch, band); },
           [&](Sums(&sums)[P::kBands]) {
             barrier_wait(full(ring.slot), ring.parity);
             multiply(sums, ring.slot);
             if constexpr (P::kGroupWidth > 0 && P::kGroupWidth < P::kTileColumns && sizeof(typename P::Operand) > 1)
               separate_groups(sums, patch);
             const Index later = index + P::kSlots * stride;
             if (later >= patches) return;
             warpgroup_sync(group);  // Every warp has finished with the slot.
             if (warp % 4 == 0 && elect_one()) fetch(patch_of(later), ring.slot);
           });
      if ((index += stride) >= patches) break;
      patch = patch_of(index);
    }
  }
};

/// Calls `end(sums, corner, sides)` with each band's finished sums.
template <class P, class End>
DEVICE void convolve_patches(const P& problem, End end) {
  constexpr int kTerms = (P::kBias + P::kScaled) * P::kTileColumns;
  using Halo = HaloPatches<P, 4 * kTerms>;
  using Sums = typename Halo::Sums;
  const Halo halo{problem, shared_address(dynamic_shared())};
  const NearTerms terms{reinterpret_cast<const float*>(dynamic_shared() + Halo::kOwn)};
  const auto load_terms = [&](u32 barrier) {
    if constexpr (P::kBias)
      load_bytes(halo.base + Halo::kOwn, problem.bias(0) + halo.part * kTerms, barrier, 4 * kTerms);
  };
  halo.run(load_terms, [&](auto corner, auto add_products) {
    Sums sums[P::kBands];
    typename Sums::AllSides sides[P::kBands];
#pragma unroll
    for (int band = 0; band < P::kBands; ++band)
      sums[band].start(terms, 0, 0), sides[band] = Sums::load_sides(problem, corner(band));
    add_products(sums);
    Sums::scale(sums, terms, 0, 0);
#pragma unroll
    for (int band = 0; band < P::kBands; ++band) end(sums[band], corner(band), sides[band]);
  });
}

template <class P>
DEVICE void halo_wgmma(const P& problem) {
  convolve_patches(
      problem, [&](const auto& sums, const auto& corner, const auto& sides) { sums.store(problem, corner, sides); });
}

}  // namespace tenon::device
