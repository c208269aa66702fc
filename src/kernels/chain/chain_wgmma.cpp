// The candidates of chain_wgmma.cuh and chain_patches.cuh.
#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "kernels/chain/product_chain.h"
#include "kernels/codegen/tma_ring.h"
#include "kernels/product/halo_wgmma.h"

namespace tenon {
namespace {

int spare_registers(const ProductChain& chain, const Slicing& slicing, int registers) {
  constexpr int kForAddressesAndEpilogues = 40;
  return registers - chain.registers(slicing) - kForAddressesAndEpilogues;
}

struct RingChainTile {
  int consumers;
  Slicing slicing;
  int slots = 0;

  int rows() const { return 64 * consumers; }
  int registers() const { return std::array{255, 232, 152, 104}[consumers - 1]; }
};

bool suits_wgmma_chain(const ProductChain& chain, const Target& target) {
  return suits_wgmma(chain.middle, target) && (!chain.head || suits_wgmma(*chain.head, target)) &&
         (!chain.tail || suits_wgmma(*chain.tail, target));
}

Blocking head_blocking(const ProductChain& chain) {
  return chain.head ? blocking_of(*chain.head) : Blocking{.row_bytes = 0, .steps = 0};
}

int head_step_bytes(const ProductChain& chain, const RingChainTile& tile) {
  const Blocking blocking = head_blocking(chain);
  return (tile.rows() + chain.head_width) * blocking.row_bytes * blocking.per_step;
}

int ring_chain_slot_bytes(const ProductChain& chain, const RingChainTile& tile) {
  return round_up(std::max(head_step_bytes(chain, tile), chain.slice_bytes(tile.slicing)), 1024);
}

/// Threads ask for a slice's residual only one slice ahead, which hides the L2 cache's latency but not memory's.
std::string residual_prefetch(KernelWriter& writer, const ProductChain& chain, const RingChainTile& tile,
                              std::vector<std::string>& maps) {
  const Task& task = chain.middle.task;
  for (const int side : elementwise_sides(task)) {
    const MatrixView matrix = like_output(chain.middle, task.sides[side]);
    if (matrix.view.shape != task.output.shape || matrix.view.dtype == DType::kBool || !is_mappable(matrix)) continue;
    const int step = 128 / size_of(matrix.view.dtype), width = tile.slicing.columns;
    maps.push_back(writer.tensor_map(matrix.view, tiled_map(matrix, tile.rows(), 128)));
    return format(
        " for (int column = divide_up(slice * {0}, {1}) * {1}; column < (slice + 1) * {0}; column += {1}) "
        "prefetch_box({2}, {3});",
        width, step, maps.back(), tiled_coordinates(writer, matrix, "0", "tile.row", "column"));
  }
  return "";
}

Launch generate_ring_chain(const ProductChain& chain, const RingChainTile& tile, bool prefetches) {
  const Blocking blocking = head_blocking(chain);
  const int shared_bytes = tile.slots * ring_chain_slot_bytes(chain, tile) + chain.term_bytes() + kBarrierBytes;
  KernelWriter writer("chain_wgmma", chain.group);
  const Dim tiles = chain.write_tiles(writer, tile.rows());
  chain.write(writer, tile.slicing, !chain.middle.rows.is_multiple_of(tile.rows()),
              spare_registers(chain, tile.slicing, tile.registers()));
  const int threads = write_ring(writer, blocking,
                                 {.consumers = tile.consumers,
                                  .hands_over = tile.consumers > 1,
                                  .slots = tile.slots,
                                  .b_bytes = chain.head_width * blocking.row_bytes,
                                  .shared_bytes = shared_bytes,
                                  .later_steps = chain.slices(tile.slicing),
                                  .later_bytes = chain.slice_bytes(tile.slicing)});
  std::vector<std::string> maps;
  if (const std::optional<Gemm>& head = chain.head) {
    maps = {write_b_loader(writer, *head, chain.head_width, blocking, head->direct_run(chain.head_width)),
            write_a_loader(writer, *head, tile.rows(), blocking)};
  } else {
    writer.constant("kConstantB", true);
    writer.method("Coordinates<1> a_origin(const At&)", "return {};");
    writer.method("void load_a(u32, u32, Coordinates<1>, u32)", "");
    writer.method("void load_b(u32, u32, const At&, u32)", "");
  }
  writer.method(
      "void load_later(u32 to, u32 barrier, const At& tile, int slice)",
      "slice += blockIdx.y * kSlices; load_bytes(to, slice_weights() + slice * kSliceBytes, barrier, kSliceBytes);" +
          (prefetches ? residual_prefetch(writer, chain, tile, maps) : ""));
  write_prefetch(writer, maps);
  return writer.finish(
      {.grid = {tiles, tile.slicing.parts, 1}, .threads = threads, .shared_bytes = shared_bytes, .persistent = true},
      1);
}

/// The tensor cores take 32 bytes of depth of 64 rows and two columns a cycle.
double slice_cycles(const ProductChain& chain, const Slicing& slicing) { return chain.multiplied_bytes(slicing) / 64; }

double chain_epilogue_cycles(const ProductChain& chain, const Slicing& slicing) {
  return 3 * chain.finished_columns(slicing) + (chain.tail ? 250.0 : 150.0) * chain.slices(slicing);
}

TileWork ring_chain_work(const ProductChain& chain, const RingChainTile& tile) {
  const Blocking blocking = head_blocking(chain);
  const auto steps = static_cast<double>(blocking.steps.typical());
  const double head_cycles = steps * blocking.per_step * blocking.row_bytes / 32 *
                             std::max(chain.head_width / 2.0, (64 + chain.head_width) / 4.0);
  // Without a head, nothing hides the loads of a tile's rows.
  constexpr double kUnhiddenLoadCycles = 1500;
  const double head_bytes = steps * head_step_bytes(chain, tile);
  return {.blocks = chain.typical_tiles(tile.rows()) * tile.slicing.parts,
          .multiply_cycles = tile.consumers * (head_cycles + slice_cycles(chain, tile.slicing)),
          .loaded_bytes = head_bytes + chain.multiplied_bytes(tile.slicing),
          .bytes_in_flight = (tile.slots - 1.0) * ring_chain_slot_bytes(chain, tile),
          .unhidden_cycles =
              27 * steps + chain_epilogue_cycles(chain, tile.slicing) + (chain.head ? 0 : kUnhiddenLoadCycles),
          .lines = chain.head ? head_bytes / blocking.row_bytes : 0};
}

}  // namespace

void add_chain_wgmma(const ProductChain& chain, const Target& target, Candidates& candidates) {
  if (!suits_wgmma_chain(chain, target) || (chain.head && !operands_are_mappable(*chain.head))) return;
  for (const int consumers : {1, 2, 3, 4}) {
    const double tiles = chain.typical_tiles(64 * consumers), rounds = std::ceil(tiles / target.multiprocessors);
    if (consumers == 1 ? rounds > 2 : chain.typical_tiles(64 * (consumers - 1)) <= target.multiprocessors) continue;
    for (const Slicing& slicing : chain.slicings(tiles, target)) {
      RingChainTile tile = {consumers, slicing};
      const double useful =
          std::clamp(rounds * static_cast<double>(head_blocking(chain).steps.max() + chain.slices(slicing)), 2.0, 14.0);
      tile.slots =
          std::min((target.shared_bytes - chain.term_bytes() - kBarrierBytes) / ring_chain_slot_bytes(chain, tile),
                   static_cast<int>(useful));
      if (tile.slots < 2 || spare_registers(chain, slicing, tile.registers()) < 0) continue;
      candidates.emplace_back("ring_chain",
                              format("consumers {} stages {} {}", consumers, tile.slots, chain.details(slicing)),
                              estimate_us(chain.group, target, ring_chain_work(chain, tile)),
                              [chain, tile, rounds] { return generate_ring_chain(chain, tile, rounds > 1); });
    }
  }
}

void add_chain_patches(const ProductChain& chain, const Target& target, Candidates& candidates) {
  if (!chain.head || !suits_wgmma_chain(chain, target) || !suits_patches(*chain.head, target)) return;
  const Gemm& head = *chain.head;
  for (const int groups : {1, 2, 3, 4})
    for (const Slicing& slicing : chain.slicings(patch_work(head, {chain.head_width, groups}, target).blocks, target)) {
      PatchTile tile = {chain.head_width, groups, 1,
                        chain.slices(slicing) * chain.slice_bytes(slicing) + chain.term_bytes()};
      if (spare_registers(chain, slicing, tile.registers()) < 0 || !fit_patches(head, target, tile)) continue;
      TileWork work = patch_work(head, tile, target);
      work.blocks *= slicing.parts;
      work.multiply_cycles += slice_cycles(chain, slicing);
      work.unhidden_cycles += chain_epilogue_cycles(chain, slicing) - 3 * chain.head_width;
      candidates.emplace_back("patch_chain",
                              format("groups {} stages {} {}", groups, tile.slots, chain.details(slicing)),
                              estimate_us(chain.group, target, work), [chain, tile, slicing, head] {
                                KernelWriter writer("chain_patches", chain.group);
                                Step step = write_patches(writer, head, tile);
                                chain.write(writer, slicing, has_ragged_patches(head, tile),
                                            spare_registers(chain, slicing, tile.registers()));
                                step.grid[1] = slicing.parts;
                                return writer.finish(std::move(step), 1);
                              });
    }
}

}  // namespace tenon
