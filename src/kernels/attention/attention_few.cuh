// The attention of attention.cuh for a step of decoding, whose time is that of reading the keys and the values. They
// may have any type and layout, and come in two parts, of which the first is a cache. All arithmetic is float32.
//
// The queries of the heads that share one of keys are its *rows*. A block takes kRows of them and one of kPieces pieces
// of the keys, and a team of kTeam threads takes kTogether keys at a time. Each team keeps a running softmax of its
// own, as a *part*: a row's sums, then its largest score and the total of its weights. The parts are merged within a
// warp, then through shared memory, and last over the pieces, always in one order. Here the blocks of a row meet in
// scratch memory, where the last to arrive merges.
#pragma once

#include "kernels/device/ptx_sm75.cuh"

namespace tenon::device {

template <class P>
struct FewQueries {
  using Index = typename P::Index;
  using Key = Vec<float, divide_up(P::kDepth, P::kTeam* P::kKeyLanes) * P::kKeyLanes>;
  using Value = Vec<float, divide_up(P::kColumns, P::kTeam* P::kValueLanes) * P::kValueLanes>;
  static constexpr int kWarps = P::kThreads / 32, kTeams = P::kThreads / P::kTeam;
  static constexpr int kTop = P::kColumns, kTotal = kTop + 1, kPartFloats = kTop + 2;
  static constexpr int kWarpPartsBytes = 4 * kWarps * P::kRows * kPartFloats;

  struct Merged {
    float sum, top, total;
  };

  const P& problem;
  const int piece = blockIdx.x % P::kPieces, member = threadIdx.x % P::kTeam;
  const Index all_rows = P::kSharers * problem.queries(), groups = divide_up(all_rows, P::kRows);
  const Index first_head = Index(blockIdx.x / P::kPieces) / groups * P::kSharers;
  const Index first_row = Index(blockIdx.x / P::kPieces) % groups * P::kRows;
  Key q[P::kRows];
  Value sums[P::kRows] = {};
  float top[P::kRows], total[P::kRows] = {};

  static DEVICE float lowest() { return -__uint_as_float(0x7F800000); }
  /// What a weight is worth beside a larger score. With no score yet, the weights are zero anyway.
  static DEVICE float share(float score, float largest) {
    return quick::exp2((score - (largest == lowest() ? 0 : largest)) * quick::kLog2E);
  }

  /// Spare rows repeat the last.
  DEVICE typename P::At position(int row, int column) const {
    const Index place = lesser<Index>(first_row + row, all_rows - 1);
    return {first_head + place / problem.queries(), place % problem.queries(), column};
  }

  /// This thread's share of a line as it lies in memory. Past the line's end it has the first elements again.
  template <class Line, int kLanes, int kLength, class Load>
  DEVICE auto fetch(Load load) const {
    Vec<decltype(load(0)), sizeof(Line) / 4 / kLanes> chunks;
#pragma unroll
    for (int i = 0; i < int{sizeof(Line)} / 4 / kLanes; ++i) {
      const int column = (i * P::kTeam + member) * kLanes;
      chunks.at[i] = load(kLength % (P::kTeam * kLanes) == 0 || column < kLength ? column : 0);
    }
    return chunks;
  }

  /// The same in float32, with zeros past the end.
  template <class Line, int kLanes, int kLength, class Chunks>
  DEVICE Line widened(const Chunks& chunks) const {
    Line line;
#pragma unroll
    for (int i = 0; i < int{sizeof(Line)} / 4; ++i) {
      const bool is_inside = kLength % (P::kTeam * kLanes) == 0 || (i / kLanes * P::kTeam + member) * kLanes < kLength;
      line.at[i] = is_inside ? chunks.at[i / kLanes].get(i % kLanes) : 0;
    }
    return line;
  }

  /// The keys from `first` to `end`, which the loaders count from `start`.
  template <class LoadKey, class LoadValue>
  DEVICE void attend(Index first, Index end, Index start, LoadKey load_key, LoadValue load_value) {
#pragma unroll 1
    for (Index round = first; round < end; round += kTeams * P::kTogether) {
      const auto key_of = [&](int i) { return round + i * kTeams + Index(threadIdx.x / P::kTeam); };
      const auto fetch_key = [&](Index key) {
        return fetch<Key, P::kKeyLanes, P::kDepth>([&](int column) { return load_key(key - start, column); });
      };
      const auto fetch_value = [&](Index key) {
        return fetch<Value, P::kValueLanes, P::kColumns>([&](int column) { return load_value(key - start, column); });
      };
      decltype(fetch_key(0)) keys[P::kTogether];
      decltype(fetch_value(0)) values[P::kTogether];
      float scores[P::kRows][P::kTogether];
#pragma unroll
      for (int i = 0; i < P::kTogether; ++i) {
        const Index key = lesser(key_of(i), end - 1);
        keys[i] = fetch_key(key), values[i] = fetch_value(key);
#pragma unroll
        for (int row = 0; row < P::kRows; ++row) {
          scores[row][i] = 0;
          if constexpr (P::kMask)
            scores[row][i] = problem.load_mask(position(row, 0).batch, position(row, 0).row, key).get(0);
        }
      }
#pragma unroll
      for (int i = 0; i < P::kTogether; ++i) {
        const Key key = widened<Key, P::kKeyLanes, P::kDepth>(keys[i]);
#pragma unroll
        for (int row = 0; row < P::kRows; ++row) {
          float product = 0;
#pragma unroll
          for (int j = 0; j < int{sizeof(Key)} / 4; ++j) product += q[row].at[j] * key.at[j];
#pragma unroll
          for (int apart = 1; apart < P::kTeam; apart *= 2) product += __shfl_xor_sync(~0U, product, apart);
          scores[row][i] = key_of(i) < end ? product * P::scale() + scores[row][i] : lowest();
        }
      }
#pragma unroll
      for (int row = 0; row < P::kRows; ++row) {
        float largest = top[row];
#pragma unroll
        for (const float score : scores[row]) largest = ::fmaxf(largest, score);
        lift(row, largest);
#pragma unroll
        for (float& score : scores[row]) total[row] += score = share(score, largest);
      }
#pragma unroll
      for (int i = 0; i < P::kTogether; ++i) {
        if (key_of(i) >= end) break;
        const Value value = widened<Value, P::kValueLanes, P::kColumns>(values[i]);
#pragma unroll
        for (int row = 0; row < P::kRows; ++row)
#pragma unroll
          for (int j = 0; j < int{sizeof(Value)} / 4; ++j) sums[row].at[j] += scores[row][i] * value.at[j];
      }
    }
  }

  DEVICE void lift(int row, float largest) {
    const float shrink = share(top[row], largest);
    top[row] = largest, total[row] *= shrink;
#pragma unroll
    for (float& sum : sums[row].at) sum *= shrink;
  }

  /// Earlier kernels seldom write a cache, so its first keys can be on their way to the L2 cache while those still run.
  DEVICE void prefetch_past() const {
    if constexpr (P::kPast) {
      const Index first = piece * divide_up(problem.keys(), P::kPieces) + threadIdx.x / P::kTeam;
#pragma unroll
      for (int i = 0; i < P::kTogether; ++i)
        if (const Index key = first + i * kTeams; key < problem.past_keys()) {
          asm volatile("prefetch.global.L2 [%0];" ::"l"(
              problem.past_k(first_head, key, lesser(member * P::kKeyLanes, P::kDepth - 1))));
          asm volatile("prefetch.global.L2 [%0];" ::"l"(
              problem.past_v(first_head, key, lesser(member * P::kValueLanes, P::kColumns - 1))));
        }
    }
  }

  /// Leaves each warp's parts in shared memory.
  DEVICE void attend_to_piece() {
#pragma unroll
    for (int row = 0; row < P::kRows; ++row) {
      const auto at = position(row, 0);
      q[row] = widened<Key, P::kKeyLanes, P::kDepth>(
          fetch<Key, P::kKeyLanes, P::kDepth>([&](int column) { return problem.load_q(at.batch, at.row, column); }));
      top[row] = lowest();
    }
    const Index length = divide_up(problem.keys(), P::kPieces), past = problem.past_keys();
    const Index first = piece * length, end = lesser(first + length, problem.keys());
    if constexpr (P::kPast)
      attend(
          first, lesser(end, past), 0,
          [&](Index key, int column) { return problem.load_past_k(first_head, key, column); },
          [&](Index key, int column) { return problem.load_past_v(first_head, key, column); });
    attend(
        greater(first, past), end, past, [&](Index key, int column) { return problem.load_k(first_head, key, column); },
        [&](Index key, int column) { return problem.load_v(first_head, key, column); });

#pragma unroll
    for (int row = 0; row < P::kRows; ++row) {
      float largest = top[row];
#pragma unroll
      for (int apart = P::kTeam; apart < 32; apart *= 2)
        largest = ::fmaxf(largest, __shfl_xor_sync(~0U, largest, apart));
      lift(row, largest);
#pragma unroll
      for (int apart = P::kTeam; apart < 32; apart *= 2) {
        total[row] += __shfl_xor_sync(~0U, total[row], apart);
#pragma unroll
        for (float& sum : sums[row].at) sum += __shfl_xor_sync(~0U, sum, apart);
      }
      float* const part = reinterpret_cast<float*>(dynamic_shared()) + (row * kWarps + threadIdx.x / 32) * kPartFloats;
      if (threadIdx.x % 32 == 0) part[kTop] = top[row], part[kTotal] = total[row];
#pragma unroll
      for (int i = 0; i < int{sizeof(Value)} / 4; ++i) {
        const int column = (i / P::kValueLanes * P::kTeam + member) * P::kValueLanes + i % P::kValueLanes;
        if (threadIdx.x % 32 < P::kTeam && column < P::kColumns) part[column] = sums[row].at[i];
      }
    }
    __syncthreads();  // Every warp's parts are written.
  }

  /// One column of kCount parts that lie one after another.
  template <int kCount, class Float>
  static DEVICE Merged merge(Float* parts, int column) {
    Merged own[kCount], all = {0, lowest(), 0};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      own[i] = {parts[i * kPartFloats + column], parts[i * kPartFloats + kTop], parts[i * kPartFloats + kTotal]};
      all.top = ::fmaxf(all.top, own[i].top);
    }
#pragma unroll
    for (const Merged& one : own) {
      const float worth = share(one.top, all.top);
      all.sum += one.sum * worth, all.total += one.total * worth;
    }
    return all;
  }

  /// Shares out the block's outputs among its threads.
  template <class Visit>
  DEVICE void for_each_output(Visit visit) const {
    for (int i = threadIdx.x; i < P::kRows * P::kColumns; i += P::kThreads)
      if (first_row + i / P::kColumns < all_rows) visit(i / P::kColumns, i % P::kColumns);
  }

  static DEVICE Merged of_block(int row, int column) {
    return merge<kWarps>(reinterpret_cast<const float*>(dynamic_shared()) + row * kWarps * kPartFloats, column);
  }

  /// Calls `put(row, place, value)` for each float of this block's parts.
  template <class Put>
  DEVICE void give_parts(Put put) const {
    for_each_output([&](int row, int column) {
      const Merged own = of_block(row, column);
      put(row, column, own.sum);
      if (column == 0) put(row, kTop, own.top), put(row, kTotal, own.total);
    });
  }

  DEVICE void store(int row, int column, const Merged& all) const {
    const bool is_zero = all.total == 0 && (P::kZeroMaskedRows || problem.keys() == 0);
    finish_and_store(problem, position(row, column), Vec<float, 1>{{is_zero ? 0 : all.sum / all.total}});
  }
};

template <class P>
DEVICE void attention_few(const P& problem) {
  using Few = FewQueries<P>;
  release_dependents();
  Few few{problem};
  few.prefetch_past();
  wait_for_dependencies();
  few.attend_to_piece();
  if constexpr (P::kPieces == 1) {
    few.for_each_output([&](int row, int column) { few.store(row, column, Few::of_block(row, column)); });
  } else {
    const auto scratch = [&](int row) {
      return problem.scratch(few.first_head * problem.queries() + few.first_row + row);
    };
    const auto parts = [&](int row) { return reinterpret_cast<volatile float*>(scratch(row) + 1); };
    few.give_parts([&](int row, int place, float value) { parts(row)[few.piece * Few::kPartFloats + place] = value; });
    __threadfence();
    __syncthreads();  // This block's parts are written before it is counted.
    __shared__ u32 earlier;
    if (threadIdx.x == 0) earlier = atomicAdd(scratch(0), 1U);
    __syncthreads();  // The count is written.
    if (earlier != P::kPieces - 1) return;
    __threadfence();
    few.for_each_output(
        [&](int row, int column) { few.store(row, column, Few::template merge<P::kPieces>(parts(row), column)); });
  }
}

}  // namespace tenon::device
