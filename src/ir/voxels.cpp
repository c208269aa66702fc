#include "ir/voxels.h"

#include <cmath>

#include "ir/sites.h"

namespace tenon {
namespace {

constexpr int kMostPointsPerVoxel = 128, kMostColumns = 32;

Expr whole(int64_t value) { return Expr::integer(value, DType::kI32); }

/// The voxels along x, y or z.
int64_t voxels_along(const VoxelSettings& settings, int axis, int64_t room) {
  const float least = settings.minimum[axis], most = settings.maximum[axis], size = settings.size[axis];
  const double count = std::round((double{most} - least) / size);
  if (size > 0 && count >= 1 && count <= static_cast<double>(room)) return static_cast<int64_t>(count);
  fail(ErrorCode::kInvalidArgument,
       "the range from {} to {} along {} makes {} voxels of the size {}, but the network's grid has room for 1 to {}. "
       "Use the range and the voxel size that it was trained with",
       least, most, "xyz"[axis], count, size, room);
}

/// For a map whose input 0 is the count.
Expr is_given() { return cast(Expr::index(0), DType::kI32) < Expr::input(0, DType::kI32); }

/// For a map of the count and the points.
Expr cell_of_point(const Value& points, const VoxelSettings& settings, const Grid& grid, bool zyx) {
  const auto column = [&](int index) {
    return cast(Expr::fetch(1, points.dtype, {Expr::index(0), Expr::integer(index)}), DType::kF32);
  };
  Expr cell = whole(0), inside = is_given();
  for (int axis = 0; axis < 3; ++axis) {
    const int along = zyx ? 2 - axis : axis;
    const Expr place = column(along), least = place.like(settings.minimum[along]);
    const Expr index = apply(ScalarOp::kFloor, (place - least) / place.like(settings.size[along]));
    const Expr end = place.like(static_cast<double>(voxels_along(settings, along, grid.sizes[axis])));
    inside = inside & (least <= place) & (place < place.like(settings.maximum[along])) & (index < end);
    cell = cell * whole(grid.sizes[axis]) + cast(index, DType::kI32);
  }
  for (int index = 3; index < points.shape[1].constant(); ++index)
    inside = inside & (apply(ScalarOp::kAbs, column(index)) < Expr::constant(DType::kF32, INFINITY));
  return select(inside, cell, whole(-1));
}

/// For a map of the voxels' members and the points.
Expr mean_of_members(DType dtype, int slots) {
  Expr sum = Expr::constant(dtype, 0), members = sum;
  for (int slot = 0; slot < slots; ++slot) {
    const Expr point = Expr::fetch(0, DType::kI32, {Expr::index(0), Expr::integer(slot)});
    const Expr is_empty = point < whole(0);
    sum = select(is_empty, sum, sum + Expr::fetch(1, dtype, {cast(point, DType::kI64), Expr::index(1)}));
    members = select(is_empty, members, sum.like(slot + 1));
  }
  return sum / max(members, sum.like(1));
}

}  // namespace

Voxels voxelize(SparseBuilder& builder, ValueId points, ValueId count, const VoxelSettings& settings, const Grid& grid,
                bool zyx) {
  const Value cloud = builder.graph()[points];
  if (computed_type(cloud.dtype) != DType::kF32 || cloud.rank() != 2 || !is_constant(cloud.shape) ||
      cloud.shape[1].constant() < 3 || cloud.shape[1].constant() > kMostColumns)
    fail(ErrorCode::kInvalidArgument, "points are floats of a fixed shape with 3 to {} columns, not {}{}", kMostColumns,
         name_of(cloud.dtype), to_string(cloud.shape));
  if (settings.points_per_voxel < 1 || settings.points_per_voxel > kMostPointsPerVoxel)
    fail(ErrorCode::kInvalidArgument, "a voxel keeps from 1 to {} points, not {}", kMostPointsPerVoxel,
         settings.points_per_voxel);
  check_grid(grid);

  const Dim room = cloud.shape[0];
  const ValueId cells =
      builder.add(Map{cell_of_point(cloud, settings, grid, zyx)}, {count, points}, DType::kI32, {room});
  const int level =
      builder.add_sites(cells, grid, std::min(settings.most_voxels, room.constant()), settings.typical_voxels);
  const Sites sites = builder.sites(level);
  builder.limit(SparseFault::kTooManyPoints, level, count, room.constant());
  builder.limit(SparseFault::kTooManyVoxels, level, sites.ranks, std::min(settings.most_voxels, kMostCells));

  const ValueId members = builder.add(GroupPositions{}, {builder.rows_of(level, cells)}, DType::kI32,
                                      {sites.rows, settings.points_per_voxel});
  const ValueId features = builder.add(Map{mean_of_members(cloud.dtype, settings.points_per_voxel)}, {members, points},
                                       cloud.dtype, {sites.rows, cloud.shape[1]});
  const Expr is_left_out = cast(is_given() & (Expr::input(1, DType::kI32) < whole(0)), DType::kI32);
  const ValueId left_out = builder.add(Map{is_left_out}, {count, cells}, DType::kI32, {room});
  return {{level, features}, builder.reduce(left_out, Reduction::kSum, {0})};
}

}  // namespace tenon
