#include "pipeline/bev/settings.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "media/image.h"

namespace tenon {
namespace {

using Triple = std::array<float, 3>;

constexpr int64_t kMostPoints = int64_t{1} << 24, kMostCameras = 32, kMostBevClasses = 1000, kMostBins = 4096;
constexpr int64_t kMostVoxelsAlong = int64_t{1} << 20, kMostPoolCellsAlong = 4096;

template <class... Args>
void expect(bool holds, fmt::format_string<Args...> text, Args&&... arguments) {
  if (!holds) fail(ErrorCode::kInvalidArgument, text, std::forward<Args>(arguments)...);
}

void expect_within(std::string_view key, double value, double least, double most) {
  expect(value >= least && value <= most, "the setting {} must be from {} to {}, not {:g}", key, least, most, value);
}

double cells_between(float least, float most, float size) { return (double{most} - least) / size; }

void check_grid(std::string_view name, std::string_view size_key, const Triple& least, const Triple& most,
                const Triple& size, int64_t limit) {
  for (int axis = 0; axis < 3; ++axis) {
    const double cells = cells_between(least[axis], most[axis], size[axis]), whole = std::round(cells);
    expect(size[axis] > 0 && whole >= 1 && whole <= static_cast<double>(limit) && std::abs(cells - whole) < 0.01,
           "the settings {0}_minimum, {0}_maximum and {1} make {2:g} cells along {3}. They must make a whole number "
           "from 1 to {4}",
           name, size_key, cells, "xyz"[axis], limit);
  }
}

std::array<int64_t, 3> grid_of(const Triple& least, const Triple& most, const Triple& size) {
  std::array<int64_t, 3> grid = {};
  for (int axis = 0; axis < 3; ++axis) grid[axis] = std::llround(cells_between(least[axis], most[axis], size[axis]));
  return grid;
}

void check_names(std::string_view key, const std::vector<std::string>& names, int64_t most) {
  expect(!names.empty() && std::ssize(names) <= most, "the setting {} must have 1 to {} names, not {}", key, most,
         names.size());
  std::set<std::string_view> seen;
  for (const std::string& name : names)
    expect(!name.empty() && seen.insert(name).second, "the setting {} has an empty or repeated name, {}", key,
           quote(name));
}

/// As many as a range with this step has, but for rounding.
double exact_bins(const BevSettings& settings) {
  return std::ceil(cells_between(settings.depth_minimum, settings.depth_maximum, settings.depth_step) - 1e-3);
}

}  // namespace

void check(const BevSettings& settings) {
  check_grid("point", "voxel_size", settings.point_minimum, settings.point_maximum, settings.voxel_size,
             kMostVoxelsAlong);
  check_grid("pool", "pool_cell_size", settings.pool_minimum, settings.pool_maximum, settings.pool_cell_size,
             kMostPoolCellsAlong);
  expect(pool_grid(settings)[2] == 1, "the setting pool_cell_size must make one cell along z, not {}",
         pool_grid(settings)[2]);
  expect_within("points_per_voxel", settings.points_per_voxel, 1, 128);
  expect_within("max_points", settings.max_points, 1, kMostPoints);
  expect_within("max_voxels", settings.max_voxels, 1, kMostPoints);
  check_names("cameras", settings.cameras, kMostCameras);
  check_names("classes", settings.classes, kMostBevClasses);
  for (int axis = 0; axis < 2; ++axis) {
    expect_within("image_size", settings.image_size[axis], 1, kMaxImageSide);
    expect_within("image_crop", settings.image_crop[axis], 0, kMaxImageSide);
  }
  expect_within("image_scale", settings.image_scale, 0.001, 16);
  for (int i = 0; i < 3; ++i) {
    expect_within("image_mean", settings.image_mean[i], 0, 1);
    expect_within("image_std", settings.image_std[i], 0.001, 1);
    expect(settings.box_minimum[i] <= settings.box_maximum[i] &&
               std::isfinite(settings.box_maximum[i] - settings.box_minimum[i]),
           "the setting box_minimum must be finite, and at most box_maximum");
  }
  expect(settings.depth_minimum >= 0 && settings.depth_step > 0 && exact_bins(settings) >= 1 &&
             exact_bins(settings) <= kMostBins,
         "the settings depth_minimum, depth_maximum and depth_step must make 1 to {} bins in front of the camera",
         kMostBins);
  expect_within("head_stride", settings.head_stride, 1, 1024);
  expect_within("confidence", settings.confidence, 0, 1);
}

int64_t depth_bins(const BevSettings& settings) { return static_cast<int64_t>(exact_bins(settings)); }

std::array<int64_t, 3> voxel_grid(const BevSettings& settings) {
  return grid_of(settings.point_minimum, settings.point_maximum, settings.voxel_size);
}

std::array<int64_t, 3> pool_grid(const BevSettings& settings) {
  return grid_of(settings.pool_minimum, settings.pool_maximum, settings.pool_cell_size);
}

}  // namespace tenon
