// A warp's product at tf32's precision on tensor cores that have only float16, whose ten bits of mantissa are the same.
//
// Powers of two stand in for the missing range. Each row of A has one, which falls as larger values come, so that no
// value overflows and only those 2^24 times below the row's largest lose bits. Each column of B was given one when it
// was packed: a word of B holds the weight in float16, under the upper half of the float32 that it must be multiplied
// by.
#pragma once

#include "kernels/device/warp_product.cuh"

namespace tenon::device {

template <class P, int kBands, int kColumns>
class HalvedProduct {
  using Sums = Fragment<P, kColumns>;
  using Operands = WarpProduct<P, kBands, kColumns>;

 public:
  DEVICE HalvedProduct() {
#pragma unroll
    for (auto& band : scales_) band[0] = band[1] = 0x1p100F;
  }

  /// The sums start from zero.
  DEVICE void add(const Operands& operands, Sums (&sums)[kBands]) {
    bool outgrown = false;
#pragma unroll
    for (int i = 0; i < 4 * kBands; ++i) outgrown |= ::fabsf(scaled(operands, i / 4, i % 4)) > 0x1p15F;
    if (__any_sync(~0U, outgrown)) make_room(operands, sums);
    u32 b[kColumns / 8];
#pragma unroll
    for (int j = 0; j < kColumns / 8; ++j)
      b[j] = __byte_perm(operands.b[j / 2][j % 2 * 2], operands.b[j / 2][j % 2 * 2 + 1], 0x5410);
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      const u32 upper = narrow_pair<f16>(scaled(operands, band, 0), scaled(operands, band, 2));
      const u32 lower = narrow_pair<f16>(scaled(operands, band, 1), scaled(operands, band, 3));
#pragma unroll
      for (int j = 0; j < kColumns / 8; ++j) mma_of_eight(sums[band].sum + 4 * j, upper, lower, b[j]);
    }
  }

  /// Takes the powers of two out of the sums, and adds them to `start`.
  DEVICE void finish(const P& problem, typename P::Index batch, typename P::Index first_column, const Sums& start,
                     Sums (&sums)[kBands]) const {
#pragma unroll
    for (int element = 0; element < kColumns / 4; ++element) {
      const auto column = lesser(first_column + Sums::column_of(element), problem.columns() - 1);
      const float unit = __uint_as_float(__float_as_uint(problem.b()[problem.b_offset(batch, column)]) & 0xFFFF0000);
#pragma unroll
      for (int i = 0; i < 2 * kBands; ++i) {
        const int place = Sums::register_of(i % 2, element);
        float& sum = sums[i / 2].sum[place];
        sum = ::fmaf(sum * unit, inverse(scales_[i / 2][i % 2]), start.sum[place]);
      }
    }
  }

 private:
  static DEVICE float inverse(float power) { return __uint_as_float((254U << 23) - __float_as_uint(power)); }
  DEVICE float scaled(const Operands& operands, int band, int i) const {
    return __uint_as_float(operands.a[band][i]) * scales_[band][i % 2];
  }

  /// Brings each row's largest value down to about 2^10, which leaves it room to grow.
  DEVICE void make_room(const Operands& operands, Sums (&sums)[kBands]) {
    constexpr u32 kExponent = 0x7F800000;
#pragma unroll
    for (int i = 0; i < 2 * kBands; ++i) {
      const int band = i / 2, half = i % 2;
      const auto finite_exponent = [](u32 bits) { return (bits & kExponent) == kExponent ? 0 : bits & kExponent; };
      u32 largest = greater(finite_exponent(operands.a[band][half]), finite_exponent(operands.a[band][half + 2]));
      largest = greater(largest, __shfl_xor_sync(~0U, largest, 1));
      largest = greater(largest, __shfl_xor_sync(~0U, largest, 2));
      float& scale = scales_[band][half];
      const float lower = __uint_as_float(lesser(__float_as_uint(scale), (264U << 23) - largest));
      const float change = lower * inverse(scale);
      scale = lower;
#pragma unroll
      for (int element = 0; element < kColumns / 4; ++element)
        sums[band].sum[Sums::register_of(half, element)] *= change;
    }
  }

  float scales_[kBands][2];
};

}  // namespace tenon::device
