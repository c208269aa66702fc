#include "pipeline/bev/geometry.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "pipeline/bev/calibration.h"
#include "pipeline/bev/settings.h"

namespace tenon {
namespace {

/// Finds the pooling grid's cell for each depth along a ray.
class CellFinder {
 public:
  explicit CellFinder(const BevSettings& settings) : settings_(settings), grid_(pool_grid(settings)) {}

  /// -1 outside the grid.
  int32_t cell_at(const Vector3& origin, const Vector3& direction, int64_t bin) const {
    const double depth = settings_.depth_minimum + static_cast<double>(bin) * settings_.depth_step;
    int64_t cell = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const double place =
          (origin[axis] + depth * direction[axis] - settings_.pool_minimum[axis]) / settings_.pool_cell_size[axis];
      // The models were trained with truncation, which makes the first cell twice as wide.
      const bool is_inside = place > -1 && place < static_cast<double>(grid_[axis]);
      if (!is_inside) return -1;
      cell = cell * grid_[axis] + static_cast<int64_t>(place);
    }
    return static_cast<int32_t>(cell);
  }

 private:
  const BevSettings& settings_;
  std::array<int64_t, 3> grid_;
};

struct FrustumSample {
  int32_t term;
  int32_t cell;
};

/// Those that fall in the grid, by camera, column, depth and row. A column's rows mostly share their cells.
std::vector<FrustumSample> sample_frustums(const BevDescription& network,
                                           std::span<const CameraCalibration> calibration) {
  const BevSettings& settings = network.settings;
  const int64_t width = network.feature_size[0], height = network.feature_size[1], bins = depth_bins(settings);
  // The first and last features lie on the first and last pixels of the view.
  const auto image_pixel = [&](int axis, int64_t feature) {
    const double step = (network.view_size[axis] - 1.0) / std::max(network.feature_size[axis] - 1, 1);
    return (static_cast<double>(feature) * step + settings.image_crop[axis]) / settings.image_scale;
  };
  const CellFinder finder(settings);
  std::vector<FrustumSample> samples;
  samples.reserve(network.feature_pixels() * bins);
  std::vector<Vector3> directions(height);
  for (int64_t camera = 0; camera < network.cameras(); ++camera) {
    const Transform pose = Transform::of(calibration[camera].camera_to_lidar);
    const Transform from_pixels = pose.after(Transform::of(calibration[camera].intrinsics).inverse());
    const Vector3 origin = pose.move({0, 0, 0});
    for (int64_t column = 0; column < width; ++column) {
      for (int64_t row = 0; row < height; ++row)
        directions[row] = from_pixels.turn({image_pixel(0, column), image_pixel(1, row), 1});
      for (int64_t bin = 0; bin < bins; ++bin)
        for (int64_t row = 0; row < height; ++row)
          if (const int32_t cell = finder.cell_at(origin, directions[row], bin); cell >= 0)
            samples.push_back({static_cast<int32_t>(((camera * height + row) * width + column) * bins + bin), cell});
    }
  }
  return samples;
}

/// The cells in the order that suits the kernel. Long runs start first, so that none is left running alone. The rest
/// follow the rays, since cells on one ray read the same features. Empty ones come last.
std::vector<int32_t> order_cells(const std::vector<FrustumSample>& samples, std::vector<int32_t>& lengths) {
  constexpr int32_t kLongestShortRun = 64;
  std::vector<int32_t> order;
  order.reserve(lengths.size());
  for (const FrustumSample& sample : samples)
    if (lengths[sample.cell]++ == 0) order.push_back(sample.cell);
  std::ranges::stable_sort(order, std::greater(),
                           [&](int32_t cell) { return std::max(lengths[cell], kLongestShortRun); });
  for (int32_t cell = 0; cell < std::ssize(lengths); ++cell)
    if (lengths[cell] == 0) order.push_back(cell);
  return order;
}

void fill_runs(const std::vector<FrustumSample>& samples, std::span<int32_t> terms, std::span<int32_t> runs) {
  std::vector<int32_t> lengths(runs.size() / 4), places(lengths.size());
  int32_t end = 0;
  auto next = runs.begin();
  for (const int32_t cell : order_cells(samples, lengths)) {
    places[cell] = end;
    end += lengths[cell];
    next = std::ranges::copy(std::array{cell, places[cell], end, 0}, next).out;
  }
  for (const FrustumSample& sample : samples) terms[places[sample.cell]++] = sample.term;
}

}  // namespace

BevGeometry compute_geometry(const BevDescription& network, std::span<const CameraCalibration> calibration) {
  const BevSettings& settings = network.settings;
  if (std::ssize(calibration) != network.cameras())
    fail(ErrorCode::kInvalidArgument, "the frame has {} cameras' calibration, and the network needs that of {}: {}",
         calibration.size(), network.cameras(), join(settings.cameras, ", ", quote));
  const std::vector<Port> ports = network.inputs();
  const auto tensor_for = [&](BevInput input) { return Tensor(ports[input].dtype, evaluate(ports[input].shape, {})); };
  BevGeometry geometry = {tensor_for(kBevProjections), tensor_for(kBevPoolTerms), tensor_for(kBevPoolRuns)};

  float* number = geometry.projections.elements<float>().data();
  for (size_t i = 0; i < calibration.size(); ++i) {
    const CameraCalibration& camera = calibration[i];
    check_calibration(camera, settings.cameras[i], settings);
    for (const double entry : projection_of(camera).rows) *number++ = static_cast<float>(entry);
  }
  fill_runs(sample_frustums(network, calibration), geometry.pool_terms.elements<int32_t>(),
            geometry.pool_runs.elements<int32_t>());
  return geometry;
}

}  // namespace tenon
