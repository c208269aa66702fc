#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/chain/product_chain.h"

namespace tenon {
namespace {

constexpr int kMostMmaChainRegisters = 248;

struct MmaChainTile {
  int warps, bands;
  Slicing slicing = {};
  int row_bytes = 0;
  int slots = 0;

  int rows() const { return 16 * warps * bands; }
};

int mma_head_steps(const ProductChain& chain, const MmaChainTile& tile) {
  return chain.head ? static_cast<int>(ceil_div(chain.head->chunks().constant(), int64_t{tile.row_bytes / 16})) : 0;
}

int mma_head_step_bytes(const ProductChain& chain, const MmaChainTile& tile) {
  return chain.head ? (tile.rows() + chain.head_width) * tile.row_bytes : 0;
}

int mma_chain_slot_bytes(const ProductChain& chain, const MmaChainTile& tile) {
  return round_up(std::max(mma_head_step_bytes(chain, tile), chain.slice_bytes(tile.slicing)), 128);
}

int mma_chain_registers(const ProductChain& chain, const MmaChainTile& tile) {
  return tile.bands * chain.registers(tile.slicing) + 64;
}

Launch generate_mma_chain(const ProductChain& chain, const MmaChainTile& tile) {
  const int slot_bytes = mma_chain_slot_bytes(chain, tile);
  KernelWriter writer("chain_mma", chain.group);
  const Dim tiles = chain.write_tiles(writer, tile.rows());
  chain.write(writer, tile.slicing, !chain.middle.rows.is_multiple_of(tile.rows()),
              (kMostMmaChainRegisters - mma_chain_registers(chain, tile)) / tile.bands);
  writer.constant("kBands", tile.bands);
  writer.constant("kSlots", tile.slots);
  writer.constant("kSlotBytes", slot_bytes);
  if (chain.head) {
    chain.head->write_row_copies(writer, tile.row_bytes);
    chain.head->write_column_copies(writer, chain.head->direct_run(chain.head_width));
  } else {
    writer.size_method("steps", 0);
  }
  return writer.finish(
      {.grid = {tiles, tile.slicing.parts, 1}, .threads = 32 * tile.warps, .shared_bytes = tile.slots * slot_bytes}, 1);
}

TileWork mma_chain_work(const ProductChain& chain, const MmaChainTile& tile, double tiles, const Target& target) {
  const double head_steps = mma_head_steps(chain, tile), head_bytes = head_steps * mma_head_step_bytes(chain, tile);
  const double weight_bytes = head_steps * tile.row_bytes * chain.head_width + chain.multiplied_bytes(tile.slicing);
  const int slot_bytes = mma_chain_slot_bytes(chain, tile);
  // Every warp reads all the weights from shared memory, 128 bytes a cycle.
  const double shared_cycles = (weight_bytes * (tile.warps + 1) + 2 * head_steps * tile.row_bytes * tile.rows()) / 128;
  const int by_memory = target.multiprocessor_shared_bytes / (tile.slots * slot_bytes + 1024);
  return {.blocks = tiles * tile.slicing.parts,
          .resident = std::clamp(std::min(by_memory, 2048 / (tile.warps * mma_chain_registers(chain, tile))), 1, 8),
          .multiply_cycles = std::max(1.3 * tile.rows() * weight_bytes / 2 / target.products_per_cycle, shared_cycles),
          .loaded_bytes = head_bytes + chain.multiplied_bytes(tile.slicing),
          .bytes_in_flight = 1.0 * (target.has_async_copies ? tile.slots - 1 : 0.5) * slot_bytes,
          .unhidden_cycles = 200 + 150 * head_steps + 400 * chain.slices(tile.slicing) +
                             1.6 * tile.bands * chain.finished_columns(tile.slicing)};
}

}  // namespace

void add_chain_mma(const ProductChain& chain, const Target& target, Candidates& candidates) {
  for (MmaChainTile tile : {MmaChainTile{4, 2}, {8, 1}, {4, 1}, {2, 1}}) {
    const double tiles = chain.typical_tiles(tile.rows());
    for (const Slicing& slicing : chain.slicings(tiles, target)) {
      tile.slicing = slicing;
      tile.row_bytes =
          (tile.rows() + chain.head_width) * 128 <= std::max(chain.slice_bytes(slicing), 24 << 10) ? 128 : 64;
      const int useful = target.has_async_copies ? std::clamp(mma_head_steps(chain, tile) + chain.slices(slicing) + 1,
                                                              2, tiles > target.multiprocessors ? 3 : 6)
                                                 : 2;
      tile.slots = std::min(target.shared_bytes / mma_chain_slot_bytes(chain, tile), useful);
      if (tile.slots < 2 || mma_chain_registers(chain, tile) > kMostMmaChainRegisters) continue;
      candidates.emplace_back(
          "mma_chain",
          format("rows {} warps {} stages {} {}", tile.rows(), tile.warps, tile.slots, chain.details(slicing)),
          estimate_us(chain.group, target, mma_chain_work(chain, tile, tiles, target)),
          [chain, tile] { return generate_mma_chain(chain, tile); });
    }
  }
}

}  // namespace tenon
