// The parts of Hopper's product that a kernel with more members builds on.
#pragma once

#include "kernels/codegen/tma_ring.h"
#include "kernels/gpus/cost_model.h"

namespace tenon {

struct WgmmaTile {
  int rows, columns, consumers;
  int resident;  ///< The blocks that a multiprocessor should have room for; the ring gets what that leaves.
  bool takes_turns = false;
  Pairing pairing = Pairing::kNone;
  int split = 1;
  bool staged = false;
  int slots = 0;
  int own_bytes = 0;  ///< Of shared memory, for the other members. They lie last.

  bool is_paired() const { return pairing != Pairing::kNone; }
  int group_rows() const { return takes_turns ? rows : rows / consumers; }
  int sums_per_thread() const { return group_rows() * columns / 128; }
  /// A small tile with a deep ring, for a product of one wave. No two of its blocks can land on one multiprocessor, as
  /// they otherwise do when the kernel before still holds the others.
  bool is_lone() const { return resident == 1 && !takes_turns && rows * columns <= 128 * 64; }
  std::string_view method() const { return is_paired() ? "paired" : takes_turns ? "turns" : "wgmma"; }
  std::string details() const;
};

/// Every way that the kernel can do the product, given the shared memory that `own_bytes` asks for each.
std::vector<WgmmaTile> wgmma_tiles(const Gemm& gemm, const Target& target,
                                   const std::function<int(const WgmmaTile&)>& own_bytes);
TileWork wgmma_work(const Gemm& gemm, const WgmmaTile& tile);
/// The adjacent columns of a thread. See device/fragment.cuh.
int wgmma_run(const Gemm& gemm, const WgmmaTile& tile);
/// Adds all that gemm_wgmma.cuh needs.
Step write_gemm_wgmma(KernelWriter& writer, const Gemm& gemm, const WgmmaTile& tile);

}  // namespace tenon
