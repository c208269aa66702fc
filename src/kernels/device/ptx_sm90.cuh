// Hopper's barriers, tensor copies (TMA) and clusters. Shared memory is addressed by 32-bit offsets.
#pragma once

#include "kernels/device/ptx_sm75.cuh"

namespace tenon::device {

struct alignas(64) TensorMap {
  u64 opaque[16];
};

DEVICE void barrier_init(u32 barrier, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}
DEVICE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
DEVICE void barrier_arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
/// Arrives, and makes the phase also wait for copies of that many bytes.
DEVICE void barrier_expect(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
DEVICE void barrier_wait(u32 barrier, u32 parity) {
  asm volatile(
      "{.reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra AGAIN;}" ::"r"(
          barrier),
      "r"(parity)
      : "memory");
}

/// A place in a ring of slots, with the parity of its barriers' current phase.
template <int kSlots>
struct RingPosition {
  u32 slot = 0;
  u32 parity = 0;
  DEVICE void advance() {
    if (++slot == kSlots) slot = 0, parity ^= 1;
  }
  DEVICE void skip(u32 slots) {
    slot += slots;
    parity ^= slot / kSlots % 2;
    slot %= kSlots;
  }
};

/// True in one lane of a whole warp. Unlike a test of the lane's number, it tells the compiler that there is just one,
/// which saves a loop around each TMA instruction.
DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{.reg .pred one; elect.sync _|one, 0xFFFFFFFF; selp.u32 %0, 1, 0, one;}" : "=r"(elected));
  return elected != 0;
}

/// Keeps the compiler from moving the making or a use of the values across this point. wgmma's sums need that, since
/// they change behind its back.
template <int kCount>
DEVICE void pin(float (&sum)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(sum[i])::"memory");
}
template <class Word, int kCount>
DEVICE void pin(Word (&words)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(words[i])::"memory");
}

DEVICE void cluster_sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
DEVICE void warpgroup_sync(int group) { asm volatile("bar.sync %0, 128;" ::"r"(group + 1) : "memory"); }
DEVICE void two_warpgroups_sync() { asm volatile("bar.sync 5, 256;" ::: "memory"); }
/// Two warpgroups take turns through the named barriers after their own.
DEVICE void wait_for_turn(int group) { asm volatile("bar.sync %0, 256;" ::"r"(group + 3) : "memory"); }
DEVICE void give_turn_to(int group) { asm volatile("bar.arrive %0, 256;" ::"r"(group + 3) : "memory"); }
/// The same place in the shared memory of the cluster's block `rank`.
DEVICE u32 address_in_block(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
DEVICE void barrier_arrive_in_block(u32 barrier, u32 rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(barrier, rank)) : "memory");
}
DEVICE void store_in_cluster(u32 address, float value) {
  asm volatile("st.shared::cluster.f32 [%0], %1;" ::"r"(address), "f"(value) : "memory");
}

/// Stores 16 bytes in the cluster's block `rank`, and counts them on its barrier. It waits for no earlier store.
DEVICE void send_to_block(u32 rank, u32 address, const u32 (&words)[4], u32 barrier) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
                   address_in_block(address, rank)),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(address_in_block(barrier, rank))
               : "memory");
}

template <int kRegisters>
DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

DEVICE void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

/// Adjacent bytes, a multiple of 16.
DEVICE void load_bytes(u32 to, const void* from, u32 barrier, int bytes) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier)
               : "memory");
}

/// A box's coordinates, innermost first.
template <int kRank>
using Coordinates = Vec<int, kRank>;

// clang-format off
#define TENON_LOAD(form, places, ...)                                                                              \
  asm volatile("cp.async.bulk.tensor." form ".mbarrier::complete_tx::bytes [%0], " places                          \
               :: "r"(to), "l"(&map), "r"(barrier), __VA_ARGS__ : "memory")
#define TENON_STORE(rank, places, ...)                                                                             \
  asm volatile("cp.async.bulk.tensor." rank ".global.shared::cta.bulk_group [%1, " places "], [%0];"               \
               :: "r"(from), "l"(&map), __VA_ARGS__ : "memory")
#define TENON_AT2 "r"(at.at[0]), "r"(at.at[1])
#define TENON_AT3 TENON_AT2, "r"(at.at[2])
#define TENON_AT4 TENON_AT3, "r"(at.at[3])
#define TENON_AT5 TENON_AT4, "r"(at.at[4])

template <int kRank>
DEVICE void load_box(u32 to, const TensorMap& map, u32 barrier, const Coordinates<kRank>& at) {
  if constexpr (kRank == 2) TENON_LOAD("2d.shared::cluster.global", "[%1, {%3, %4}], [%2];", TENON_AT2);
  if constexpr (kRank == 3) TENON_LOAD("3d.shared::cluster.global", "[%1, {%3, %4, %5}], [%2];", TENON_AT3);
  if constexpr (kRank == 4) TENON_LOAD("4d.shared::cluster.global", "[%1, {%3, %4, %5, %6}], [%2];", TENON_AT4);
  if constexpr (kRank == 5) TENON_LOAD("5d.shared::cluster.global", "[%1, {%3, %4, %5, %6, %7}], [%2];", TENON_AT5);
}

/// Into the L2 cache alone, so it need not wait for the kernel that writes it.
DEVICE void prefetch_box(const TensorMap& map, const Coordinates<2>& at) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" :: "l"(&map), TENON_AT2);
}

/// To the same place, and the same barrier, in both blocks of a cluster of two.
template <int kRank>
DEVICE void load_box_for_pair(u32 to, const TensorMap& map, u32 barrier, const Coordinates<kRank>& at) {
  static_assert(kRank == 2);
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
               "[%0], [%1, {%3, %4}], [%2], %5;" :: "r"(to), "l"(&map), "r"(barrier), TENON_AT2, "h"(u16{3}) : "memory");
}

/// Gathers, for consecutive windows from the one at `at`, the pixel at distance `tap`. Padding arrives as zeros.
template <int kRank>
DEVICE void load_pixels(u32 to, const TensorMap& map, u32 barrier, const Coordinates<kRank>& at,
                        const Vec<u16, kRank - 2>& tap) {
  if constexpr (kRank == 3)
    TENON_LOAD("3d.shared::cluster.global.im2col", "[%1, {%3, %4, %5}], [%2], {%6};", TENON_AT3, "h"(tap.at[0]));
  if constexpr (kRank == 4)
    TENON_LOAD("4d.shared::cluster.global.im2col", "[%1, {%3, %4, %5, %6}], [%2], {%7, %8};", TENON_AT4,
               "h"(tap.at[0]), "h"(tap.at[1]));
  if constexpr (kRank == 5)
    TENON_LOAD("5d.shared::cluster.global.im2col", "[%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};", TENON_AT5,
               "h"(tap.at[0]), "h"(tap.at[1]), "h"(tap.at[2]));
}

template <int kRank>
DEVICE void store_box(const TensorMap& map, u32 from, const Coordinates<kRank>& at) {
  if constexpr (kRank == 2) TENON_STORE("2d", "{%2, %3}", TENON_AT2);
  if constexpr (kRank == 3) TENON_STORE("3d", "{%2, %3, %4}", TENON_AT3);
  if constexpr (kRank == 4) TENON_STORE("4d", "{%2, %3, %4, %5}", TENON_AT4);
  if constexpr (kRank == 5) TENON_STORE("5d", "{%2, %3, %4, %5, %6}", TENON_AT5);
}
// clang-format on

/// Makes this thread's writes to shared memory visible to the copy engine and the tensor cores.
DEVICE void publish_shared_writes() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
DEVICE void close_store_group() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
/// Returns when this thread's box stores have read their shared memory.
DEVICE void wait_for_store_reads() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

}  // namespace tenon::device
