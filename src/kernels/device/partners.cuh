// An epilogue that mixes each column of a product with its partner, as ir/partners.h has them.
//
// Neighbours are in one thread's piece already. For other partners the weights' columns are reordered, so that a piece
// has `Epilogue::kLanes` columns and then their partners.
#pragma once

#include "kernels/device/common.cuh"

namespace tenon::device {

template <class Epilogue, int kDistance, bool kMerges>
struct PartnerColumns {
  using At = typename Epilogue::At;
  using Half = Vec<float, Epilogue::kLanes>;
  static constexpr int kHalves = kMerges ? 1 : 2;  ///< That have an output.
  using Sides = Vec<typename Epilogue::Sides, kHalves>;
  using Finished = Vec<Packed<typename Epilogue::Out, Epilogue::kLanes>, kHalves>;

  static DEVICE At position(const At& at, int half) {
    const u32 first = static_cast<u32>(at.column) / 2;
    return {at.batch, at.row, static_cast<i32>(kMerges ? first : first + (first / kDistance + half) * kDistance)};
  }

  static DEVICE Sides load_sides(const Epilogue& epilogue, const At& at) {
    Sides sides;
#pragma unroll
    for (int half = 0; half < kHalves; ++half) sides.at[half] = epilogue.load_sides(position(at, half));
    return sides;
  }

  static DEVICE Finished finish(const Epilogue& epilogue, const At& at, const Sides& sides,
                                const Vec<float, 2 * Epilogue::kLanes>& result, bool real) {
    Half halves[2];
#pragma unroll
    for (int i = 0; i < 2 * Epilogue::kLanes; ++i) halves[i / Epilogue::kLanes].at[i % Epilogue::kLanes] = result.at[i];
    Finished values;
#pragma unroll
    for (int half = 0; half < kHalves; ++half)
      values.at[half] = epilogue.finish(position(at, half), sides.at[half], halves[half], halves[1 - half], real);
    return values;
  }

  static DEVICE void store(const Epilogue& epilogue, const At& at, const Finished& values) {
#pragma unroll
    for (int half = 0; half < kHalves; ++half) epilogue.store(position(at, half), values.at[half]);
  }
};

template <class Epilogue>
struct PartnerColumns<Epilogue, 1, false> {
  using At = typename Epilogue::At;
  using Piece = Vec<float, Epilogue::kLanes>;
  using Sides = typename Epilogue::Sides;
  using Finished = Packed<typename Epilogue::Out, Epilogue::kLanes>;

  static DEVICE Sides load_sides(const Epilogue& epilogue, const At& at) { return epilogue.load_sides(at); }

  static DEVICE Finished finish(const Epilogue& epilogue, const At& at, const Sides& sides, const Piece& result,
                                bool real) {
    Piece partners;
#pragma unroll
    for (int lane = 0; lane < Epilogue::kLanes; ++lane) partners.at[lane] = result.at[lane ^ 1];
    return epilogue.finish(at, sides, result, partners, real);
  }

  static DEVICE void store(const Epilogue& epilogue, const At& at, const Finished& values) {
    epilogue.store(at, values);
  }
};

}  // namespace tenon::device
