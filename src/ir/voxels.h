// Points to voxels, as part of a graph.
#pragma once

#include "ir/sparse_builder.h"

namespace tenon {

/// The defaults are BEVFusion's on nuScenes. Lengths are in the points' unit, in the order x, y, z.
struct VoxelSettings {
  std::array<float, 3> minimum = {-54, -54, -5};
  std::array<float, 3> maximum = {54, 54, 3};  ///< Itself outside the range.
  std::array<float, 3> size = {0.075F, 0.075F, 0.2F};
  int points_per_voxel = 10;
  int64_t most_voxels = 160000;
  int64_t typical_voxels = 80000;  ///< Kernels are tuned for so many.
};

struct Voxels {
  SparseTensor tensor;
  ValueId points_left_out;  ///< int32[1]: those out of range, and those with a NaN or an infinity.
};

/// Each voxel's features are the mean of its first `points_per_voxel` points, in the type of `points`[N, C], whose
/// columns begin with x, y and z. Only the first `count` (int32[1]) are read. `grid` is the network's, which may be
/// larger than the range, and has its axes reversed if `zyx`.
///
/// More points than N, or more voxels than the bound, show in the builder's status. Settings that make no sense or do
/// not fit the grid throw kInvalidArgument.
Voxels voxelize(SparseBuilder& builder, ValueId points, ValueId count, const VoxelSettings& settings, const Grid& grid,
                bool zyx);

}  // namespace tenon
