// Stands in for the header of this name where a block runs on the host (block_on_host.h): ldmatrix, mma.sync and
// cp.async as the PTX manual lays them out. A copy lands as late as it may, and spoils its target until then.
#pragma once

#include <cstring>
#include <deque>
#include <vector>

#include "kernels/device/common.cuh"

namespace tenon::device {

alignas(128) static char shared_memory[164 << 10];

static char* dynamic_shared() { return shared_memory; }
static u32 shared_address(const void* pointer) { return static_cast<const char*>(pointer) - shared_memory; }

static void load_matrices(u32 (&to)[4], u32 address) {
  const u64* const rows = exchange(address);
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i) std::memcpy(&to[i], &shared_memory[rows[8 * i + lane / 4]] + lane % 4 * 4, 4);
}

static void round_to_tf32(u32 (&values)[4]) {
  for (u32& value : values) value = (value + 0x1000) & ~0x1FFFU;
}

template <class T, class Sum>
__attribute__((no_sanitize("address", "undefined"))) void mma(Sum* sum, const u32 (&a)[4], u32 b0, u32 b1) {
  struct Words {
    u32 a[4];
    u32 b[2];
  };
  // Two sets, so that a lane which runs ahead does not write what another still reads.
  static Words words[2][1024];
  static bool turns[1024];
  Words* const warp = words[turns[threadIdx.x] ^= true] + threadIdx.x / 32 * 32;
  const int lane = threadIdx.x % 32;
  warp[lane] = {{a[0], a[1], a[2], a[3]}, {b0, b1}};
  __syncwarp();
  for (int i = 0; i < 4; ++i)
    for (int word = 0; word < 8; ++word) {
      const auto* const x = reinterpret_cast<const T*>(&warp[lane / 4 * 4 + word % 4].a[word / 4 * 2 + i / 2]);
      const auto* const w = reinterpret_cast<const T*>(&warp[(lane % 4 * 2 + i % 2) * 4 + word % 4].b[word / 4]);
      for (unsigned k = 0; k < 4 / sizeof(T); ++k) sum[i] += widen(x[k]) * widen(w[k]);
    }
}

struct ChunkCopy {
  struct Pending {
    u32 to;
    char bytes[16];
  };
  static std::deque<std::vector<Pending>>& groups() {
    static std::deque<std::vector<Pending>> of_thread[1024];
    if (of_thread[threadIdx.x].empty()) of_thread[threadIdx.x].emplace_back();
    return of_thread[threadIdx.x];
  }

  void begin(u32 to, const void* from, int bytes) {
    if (to % 16 != 0 || reinterpret_cast<size_t>(from) % 16 != 0) std::abort();
    std::memcpy(groups().back().emplace_back(Pending{to}).bytes, from, bytes);
    std::memset(&shared_memory[to], 0x7F, 16);
  }
  void end() const {}
  static void close_group() { groups().emplace_back(); }
  template <int kPending>
  static void wait_for_groups() {
    for (; groups().size() > kPending + 1; groups().pop_front())
      for (const Pending& copy : groups().front()) std::memcpy(&shared_memory[copy.to], copy.bytes, 16);
  }
};

}  // namespace tenon::device
