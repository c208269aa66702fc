// The product of gemm_wgmma.cuh, and a norm over each row of its result, which stays in registers. With kStores that
// result is stored too, as a residual stream is.
//
// A row's tiles are the kAcross blocks of a cluster. Each sends the mean and the squared distances of its part of a row
// to all of them, into one of two places that the rounds use in turn. No block can be two rounds ahead of another,
// since it waits for every warp's figures in each.
#pragma once

#include "kernels/product/gemm_wgmma.cuh"

namespace tenon::device {

template <class P>
struct NormedProduct {
  using Gemm = WgmmaGemm<P>;
  using Sums = typename Gemm::Sums;
  using Normed = Fragment<typename P::Norm, P::kTileColumns>;
  /// Of a thread's two rows: the means, then the sums of the squared distances from those.
  using Figures = Packed<float, 4>;
  static constexpr int kBands = Gemm::kBands, kPairs = P::kTileRows / 2, kPlaceBytes = P::kAcross * kPairs * 16;
  static constexpr int kPlaces = P::kSharedBytes - 2 * kPlaceBytes, kArrived = kPlaces - 16;
  static_assert(P::kSplit == 1 && !P::kPaired && !P::kTakesTurns && !P::kRaggedColumns && !P::kScaled);

  const Gemm& gemm;

  static DEVICE float over_quad(float value) {
    value += __shfl_xor_sync(~0U, value, 1);
    return value + __shfl_xor_sync(~0U, value, 2);
  }

  static DEVICE Figures figures_of(const Normed& rows) {
    Figures figures;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float sums[2] = {}, squares[2] = {};
#pragma unroll
      for (int i = 0; i < P::kTileColumns / 4; ++i) sums[i % 2] += rows.sum[Sums::register_of(half, i)];
      const float mean = P::Norm::kCenter ? over_quad(sums[0] + sums[1]) * (1.0F / P::kTileColumns) : 0;
#pragma unroll
      for (int i = 0; i < P::kTileColumns / 4; ++i) {
        const float distance = rows.sum[Sums::register_of(half, i)] - mean;
        squares[i % 2] += distance * distance;
      }
      figures.at[half] = mean, figures.at[2 + half] = over_quad(squares[0] + squares[1]);
    }
    return figures;
  }

  /// Turns the figures of this tile into those of the whole rows.
  DEVICE void exchange(Figures (&figures)[kBands], int round) const {
    const u32 arrived = gemm.base + kArrived + round % 2 * 8;
    const auto place = [&](int block, int band) {
      return kPlaces + round % 2 * kPlaceBytes + (block * kPairs + band * kPairs / kBands + threadIdx.x / 4) * 16;
    };
    if (threadIdx.x == 0) barrier_expect(arrived, kPlaceBytes);
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      u32 words[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) words[i] = __float_as_uint(figures[band].at[i]);
      for (u32 block = threadIdx.x % 4; block < P::kAcross; block += 4)
        send_to_block(block, gemm.base + place(blockIdx.x % P::kAcross, band), words, arrived);
    }
    barrier_wait(arrived, round / 2 % 2);
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      Figures& all = figures[band] = {};
      const auto part = [&](int block) { return *reinterpret_cast<const Figures*>(gemm.shared + place(block, band)); };
#pragma unroll
      for (int i = 0; i < 2 * P::kAcross; ++i) all.at[i % 2] += part(i / 2).at[i % 2] * (1.0F / P::kAcross);
#pragma unroll
      for (int i = 0; i < 2 * P::kAcross; ++i) {
        const float apart = part(i / 2).at[i % 2] - all.at[i % 2];
        all.at[2 + i % 2] += part(i / 2).at[2 + i % 2] + P::kTileColumns * apart * apart;
      }
    }
  }

  template <class Tail, class Keep>
  DEVICE void finish_directly(const Sums (&sums)[kBands], const Tail& tail, const typename P::At& at, Keep keep) const {
    const P& problem = gemm.problem;
#pragma unroll
    for (int band = 0; band < kBands; ++band)
#pragma unroll
      for (int i = 0; i < 2 * Sums::kPieces; ++i) {
        const auto position = Sums::position(problem, gemm.corner(at, band), i % 2, i / 2);
        const bool real = Sums::is_inside(problem, gemm.corner(at, band), i % 2, i / 2);
        const auto sides =
            P::kEarlySides ? tail.sides[P::kEarlySides ? band : 0].of[i % 2][i / 2] : problem.load_sides(position);
        const auto values = problem.finish(position, sides, sums[band].result(i % 2, i / 2), real);
        if constexpr (P::kStores)
          if (real) problem.store(position, values);
        keep(band, i % 2, i / 2, values);
      }
  }

  template <class Tail>
  DEVICE void end_tile(const Sums (&sums)[kBands], const Tail& tail, const typename P::At& at, int group,
                       int round) const {
    Normed rows[kBands];
    const auto keep = [&](int band, int half, int piece, const auto& values) {
#pragma unroll
      for (int lane = 0; lane < P::kLanes; ++lane)
        rows[band].sum[Sums::register_of(half, piece * P::kLanes + lane)] = values.get(lane);
    };
    if constexpr (P::kStaged)
      gemm.store_staged(sums, at, group, round, keep);
    else
      finish_directly(sums, tail, at, keep);
    Figures figures[kBands];
#pragma unroll
    for (int band = 0; band < kBands; ++band) figures[band] = figures_of(rows[band]);
    if constexpr (P::kAcross > 1) exchange(figures, round);
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float factor =
            ::rsqrtf(figures[band].at[2 + half] * (1.0F / (P::kAcross * P::kTileColumns)) + P::Norm::epsilon());
#pragma unroll
        for (int i = 0; i < P::kTileColumns / 4; ++i) {
          float& value = rows[band].sum[Sums::register_of(half, i)];
          value = (value - figures[band].at[half]) * factor;
        }
      }
      rows[band].store(gemm.problem.norm(), gemm.corner(at, band));
    }
  }
};

template <class P>
DEVICE void normed_product(const P& problem) {
  extern __shared__ __align__(1024) char shared[];
  const WgmmaGemm<P> gemm{problem, shared};
  const NormedProduct<P> product{gemm};
  if constexpr (P::kAcross > 1) {
    if (threadIdx.x == 0) {
      for (int i = 0; i < 2; ++i) barrier_init(gemm.base + NormedProduct<P>::kArrived + 8 * i, 1);
      publish_barriers();
    }
    cluster_sync();  // Every block's barriers exist.
  }
  gemm.feed.run([&](int group) {
    gemm.consume(group, [&](const auto& sums, const auto& tail, const typename P::At& at, int round) {
      product.end_tile(sums, tail, at, group, round);
    });
  });
}

}  // namespace tenon::device
