// Adds up a product whose depth was split kParts ways. Each part has kOwners threads, which hold the same outputs in
// the same places. The threads of part 0 get the totals, always added in the order of the parts.
#pragma once

#include "kernels/device/fragment.cuh"

namespace tenon::device {

template <class Sums, int kBands, int kParts, int kOwners>
struct SplitDepth {
  using Quad = Packed<typename Sums::Sum, 4>;
  static constexpr int kQuadsInBand = sizeof(Sums::sum) / sizeof(Quad), kQuads = kBands * kQuadsInBand;

  /// For a part above 0. Calls `put(place, four sums)`, where places count Quads from the thread's own first.
  template <class Put>
  static DEVICE void send(const Sums (&sums)[kBands], int part, Put put) {
#pragma unroll
    for (int i = 0; i < kQuads; ++i)
      put(((part - 1) * kQuads + i) * kOwners, sums[i / kQuadsInBand].sum + i % kQuadsInBand * 4);
  }

  /// For part 0, once all that was sent has arrived.
  static DEVICE void receive(Sums (&sums)[kBands], const Quad* own) {
#pragma unroll
    for (int i = 0; i < (kParts - 1) * kQuads; ++i) {
      const Quad quad = own[i * kOwners];
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[i / kQuadsInBand % kBands].sum[i % kQuadsInBand * 4 + j] += quad.at[j];
    }
  }

  /// Both, where the parts are of one block, whose threads all call it. Gives whether this thread has totals.
  static DEVICE bool gather(Sums (&sums)[kBands], int part, char* shared) {
    Quad* const own = reinterpret_cast<Quad*>(shared) + threadIdx.x % kOwners;
    if (part > 0)
      send(sums, part, [&](int place, const auto* four) { own[place] = {{four[0], four[1], four[2], four[3]}}; });
    __syncthreads();  // Every part's sums are written.
    if (part > 0) return false;
    receive(sums, own);
    return true;
  }
};

}  // namespace tenon::device
