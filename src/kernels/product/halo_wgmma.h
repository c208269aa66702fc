// The parts of Hopper's halo kernel that a kernel with more members builds on.
#pragma once

#include "kernels/gpus/cost_model.h"
#include "kernels/product/gemm.h"

namespace tenon {

/// Each width that device/wgmma.cuh has in both of its forms.
constexpr int kWgmmaWidths[] = {16, 32, 48, 64, 80, 96, 128, 144, 192, 256};

struct PatchTile {
  int columns;
  int groups;
  int bands = 1;
  int own_bytes = 0;  ///< Of shared memory, for other constants than the weights.
  int slots = 0;
  int group_width = 0;  ///< If the product has merged groups, each as wide as the tile: before they were merged.

  std::string details() const;
  /// That each thread may have.
  int registers() const { return std::min(255, 512 / groups / 8 * 8); }
};

bool suits_patches(const Gemm& gemm, const Target& target);
/// Sets the slots. False if they do not fit, or if there is too little work for so many warpgroups or bands.
bool fit_patches(const Gemm& gemm, const Target& target, PatchTile& tile);
/// Those that suit a product that has the kernel to itself.
std::vector<PatchTile> patch_tiles(const Gemm& gemm, const Target& target);
bool has_ragged_patches(const Gemm& gemm, const PatchTile& tile);
TileWork patch_work(const Gemm& gemm, const PatchTile& tile, const Target& target);
/// Adds all that HaloPatches of halo_wgmma.cuh needs, and the epilogue.
Step write_patches(KernelWriter& writer, const Gemm& gemm, const PatchTile& tile);

}  // namespace tenon
