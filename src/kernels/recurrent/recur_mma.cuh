// All the steps of a recurrent layer, with the weights kept on the chip.
//
// A team of kBlocks blocks takes up to eight rows of the batch through one direction. The weights are the tensor cores'
// left operand: a *tile* is eight units of two gates, so that a thread gets every gate of one unit for two rows, and
// keeps their states in registers. A warp has kPasses such eights. The depth comes in *slices* of 64 bytes: the first
// kHeldSlices of the weights stay in registers, the next kSharedSlices in shared memory, and the rest come from the L2
// cache each time. The first state, as [unit, 8 rows], passes between rounds through two buffers in shared memory.
#pragma once

#include "kernels/device/ptx_sm75.cuh"
#include "kernels/recurrent/recur.cuh"

namespace tenon::device {

/// How a team of one block passes on its state.
template <class P>
struct BlockExchange {
  template <class Pair>
  DEVICE void send(u32 round, u32 offset, const Pair& pair) const {
    *reinterpret_cast<Pair*>(dynamic_shared() + round % 2 * P::kBufferBytes + offset) = pair;
  }
  /// After it the round's buffer is whole, and every warp has finished with the other.
  DEVICE void receive(u32) const { __syncthreads(); }
};

template <class P>
struct RecurrentWeights {
  using Operand = typename P::Operand;
  using Piece = Packed<u32, 4>;
  static constexpr int kTiles = P::first_tile(P::kPhases), kPieces = 2 * kTiles, kWarps = P::kThreads / 32;
  static constexpr int kMostTiles = divide_up(P::kMostGates, 2), kLineBytes = 8 * sizeof(Operand);
  static constexpr int kSliceBytes = 64 / sizeof(Operand) * kLineBytes;
  /// Exact sums are a thread's share of the depth for all rows. The tensor cores' are one set for each half of a slice.
  using Sums = float[kMostTiles][2][P::kExact ? P::kRows : 4];

  const Piece* global;
  Piece* shared = reinterpret_cast<Piece*>(dynamic_shared() + P::kWeightsOffset) + threadIdx.x;
  Piece held[P::kPasses][greater(P::kHeldSlices, 1)][kPieces];

  /// In memory they are [direction, eight, slice, tile, half, lane].
  DEVICE RecurrentWeights(const P& problem, int direction, int first_eight)
      : global(reinterpret_cast<const Piece*>(problem.weights()) +
               (direction * P::kBlocks * P::kPasses * kWarps + first_eight) * P::kSlices * kPieces * 32 +
               threadIdx.x % 32) {
#pragma unroll
    for (int pass = 0; pass < P::kPasses; ++pass) {
#pragma unroll 4
      for (int i = 0; i < P::kSharedSlices * kPieces; ++i) in_shared(pass, 0, i) = in_global(pass, P::kHeldSlices, i);
#pragma unroll
      for (int i = 0; i < P::kHeldSlices * kPieces; ++i) held[pass][i / kPieces][i % kPieces] = in_global(pass, 0, i);
    }
  }

  DEVICE Piece in_global(int pass, int slice, int piece) const {
    return load_once(global + ((pass * kWarps * P::kSlices + slice) * kPieces + piece) * 32);
  }
  /// Each thread reads only what it wrote itself.
  DEVICE Piece& in_shared(int pass, int slice, int piece) const {
    return shared[((pass * P::kSharedSlices + slice) * kPieces + piece) * P::kThreads];
  }

  template <class PieceAt>
  static DEVICE void add_slice(Sums& sums, int phase, const char* state, PieceAt piece_at) {
    const int lane = threadIdx.x % 32;
    u32 b[4];
    if constexpr (sizeof(Operand) == 2) {
      load_matrices_transposed(b, shared_address(state + lane * kLineBytes));
    } else if constexpr (!P::kExact) {
#pragma unroll
      for (int i = 0; i < 4; ++i) b[i] = reinterpret_cast<const u32*>(state)[(4 * i + lane % 4) * 8 + lane / 4];
    }
#pragma unroll
    for (int i = 0; i < 2 * divide_up(P::gates_in(phase), 2); ++i) {
      const int tile = i / 2, half = i % 2;
      const Piece a = piece_at(2 * P::first_tile(phase) + i);
      if constexpr (P::kExact) {
#pragma unroll
        for (int word = 0; word < 4; ++word) {
          const int depth = 8 * half + word / 2 * 4 + lane % 4;
          const auto line = load_packed<P::kRows>(reinterpret_cast<const float*>(state) + 8 * depth);
#pragma unroll
          for (int row = 0; row < P::kRows; ++row)
            sums[tile][word % 2][row] = ::fmaf(__uint_as_float(a.at[word]), line.at[row], sums[tile][word % 2][row]);
        }
      } else {
        mma<Operand>(sums[tile][half], a.at, b[2 * half], b[2 * half + 1]);
      }
    }
  }

  /// Of the phase's gates, for the thread's two rows.
  DEVICE void multiply(float (&feedback)[2][P::kMostGates], int phase, int pass, const char* state) const {
    constexpr int kOnChip = P::kHeldSlices + P::kSharedSlices;
    Sums sums = {};
#pragma unroll
    for (int slice = 0; slice < P::kHeldSlices; ++slice)
      add_slice(sums, phase, state + slice * kSliceBytes, [&](int piece) { return held[pass][slice][piece]; });
#pragma unroll 2
    for (int slice = P::kHeldSlices; slice < kOnChip; ++slice)
      add_slice(sums, phase, state + slice * kSliceBytes,
                [&](int piece) { return in_shared(pass, slice - P::kHeldSlices, piece); });
#pragma unroll 2
    for (int slice = kOnChip; slice < P::kSlices; ++slice)
      add_slice(sums, phase, state + slice * kSliceBytes, [&](int piece) { return in_global(pass, slice, piece); });
#pragma unroll
    for (int gate = 0; gate < P::gates_in(phase); ++gate) {
      const auto& own = sums[gate / 2];
#pragma unroll
      for (int row = 0; row < (P::kExact ? P::kRows : 2); ++row) {
        if constexpr (P::kExact) {
          float total = own[gate % 2][row];
          total += __shfl_xor_sync(~0U, total, 1);
          total += __shfl_xor_sync(~0U, total, 2);
          if (row < 2 || row / 2 == int(threadIdx.x % 4)) feedback[row % 2][gate] = total;
        } else {
          feedback[row][gate] = own[0][gate % 2 * 2 + row] + own[1][gate % 2 * 2 + row];
        }
      }
    }
  }
};

template <class P, class Exchange>
struct RecurrentTeam {
  using Index = typename P::Index;
  using Operand = typename P::Operand;
  static constexpr int kWarps = P::kThreads / 32;
  /// As they lie in memory, so that nothing waits for them before they are used.
  struct Inputs {
    typename P::Sum at[2][P::kMostGates];
  };

  const P& problem;
  const Exchange exchange = {};
  const int direction = blockIdx.y, pair = threadIdx.x % 4;
  const int first_eight = blockIdx.x % P::kBlocks * P::kPasses * kWarps + threadIdx.x / 32;
  const Index first_row = blockIdx.x / P::kBlocks * P::kRows + 2 * pair;
  float states[P::kPasses][2][P::kStates];

  DEVICE int unit_of(int pass) const { return (first_eight + pass * kWarps) * 8 + threadIdx.x % 32 / 4; }
  // Threads past the edges work on the last row and unit, and show nothing.
  DEVICE int real_unit(int pass) const { return lesser(unit_of(pass), P::kUnits - 1); }
  DEVICE Index real_row(int row) const { return lesser<Index>(first_row + row, problem.rows() - 1); }
  DEVICE bool is_real(int pass, int row) const {
    return unit_of(pass) < P::kUnits && 2 * pair < P::kRows && first_row + row < problem.rows();
  }

  DEVICE Inputs fetch(Index step, int phase, int pass) const {
    Inputs inputs = {};
#pragma unroll
    for (int i = 0; i < 2 * P::gates_in(phase); ++i)
      if (step < problem.times())
        inputs.at[i % 2][i / 2] = problem.sum(time_at(problem, direction, step), real_row(i % 2), direction,
                                              (P::first_gate(phase) + i / 2) * P::kUnits + real_unit(pass));
    return inputs;
  }

  DEVICE void send(u32 round, int pass) const {
    Vec<float, 2> values = {{is_real(pass, 0) ? states[pass][0][0] : 0, is_real(pass, 1) ? states[pass][1][0] : 0}};
    problem.narrowing_operand(values);
    if constexpr (kSame<Operand, f32> && !P::kExact) {
      u32 words[4] = {__float_as_uint(values.at[0]), __float_as_uint(values.at[1])};
      round_to_tf32(words);
      values = {{__uint_as_float(words[0]), __uint_as_float(words[1])}};
    }
    exchange.send(round, (unit_of(pass) * 8 + 2 * pair) * sizeof(Operand), Packed<Operand, 2>::from(values));
  }

  DEVICE void run() {
    const RecurrentWeights<P> weights(problem, direction, first_eight);
    wait_for_dependencies();
    const Index times = problem.times();
    const decltype(+problem.length(0)) lengths[2] = {problem.length(real_row(0)), problem.length(real_row(1))};
    Inputs ahead = fetch(0, 0, 0);
#pragma unroll
    for (int pass = 0; pass < P::kPasses; ++pass) {
#pragma unroll
      for (int row = 0; row < 2; ++row) problem.start(states[pass][row], real_row(row), direction, real_unit(pass));
      send(0, pass);
    }

    u32 round = 0;
#pragma unroll 1
    for (Index step = 0; step < times; ++step) {
      const Index time = time_at(problem, direction, step);
#pragma unroll
      for (int turn = 0; turn < P::kPhases * P::kPasses; ++turn) {
        const int phase = turn / P::kPasses, pass = turn % P::kPasses, next = (turn + 1) % (P::kPhases * P::kPasses);
        const Inputs inputs = ahead;
        ahead = fetch(step + (next == 0), next / P::kPasses, next % P::kPasses);
        if (pass == 0) exchange.receive(round);
        float feedback[2][P::kMostGates] = {};
        weights.multiply(feedback, phase, pass, dynamic_shared() + round % 2 * P::kBufferBytes);
#pragma unroll
        for (int row = 0; row < 2; ++row) {
          float sums[P::kMostGates], after[P::kStates];
#pragma unroll
          for (int gate = 0; gate < P::kMostGates; ++gate) sums[gate] = widen(inputs.at[row][gate]);
#pragma unroll
          for (int state = 0; state < P::kStates; ++state) after[state] = states[pass][row][state];
          problem.advance(phase, after, sums, feedback[row]);
          // With no branch, the two rows' activations overlap.
#pragma unroll
          for (int state = 0; state < P::kChanging; ++state)
            states[pass][row][state] = time < lengths[row] ? after[state] : states[pass][row][state];
        }
        send(round + 1, pass);
        if (pass == P::kPasses - 1) ++round;
#pragma unroll
        for (int row = 0; row < 2; ++row)
          if (phase == P::kPhases - 1 && is_real(pass, row))
            show(problem, time < lengths[row] ? states[pass][row][0] : 0, time, first_row + row, direction,
                 unit_of(pass));
      }
    }
    // No block may end while another still writes to it.
    if constexpr (P::kBlocks > 1) exchange.receive(round);
#pragma unroll
    for (int i = 0; i < P::kPasses * 2 * P::kChanging; ++i) {
      const int pass = i / 2 / P::kChanging, row = i % 2, state = i / 2 % P::kChanging;
      if (is_real(pass, row))
        show(problem, states[pass][row][state], times + state, first_row + row, direction, unit_of(pass));
    }
  }
};

template <class P>
DEVICE void recur_mma(const P& problem) {
  release_dependents();
  RecurrentTeam<P, BlockExchange<P>>{problem}.run();
}

}  // namespace tenon::device
