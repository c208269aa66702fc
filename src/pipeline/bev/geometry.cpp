#include "pipeline/bev/geometry.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "pipeline/bev/settings.h"

namespace tenon {
namespace {

using Vector3 = std::array<double, 3>;

/// The first three rows of a matrix whose last is (0, 0, 0, 1).
struct Transform {
  std::array<std::array<double, 4>, 3> rows = {};

  static Transform of(const Matrix4& matrix) {
    Transform made;
    for (int i = 0; i < 12; ++i) made.rows[i / 4][i % 4] = matrix[i];
    return made;
  }

  /// Without the translation.
  Vector3 turn(const Vector3& v) const {
    Vector3 turned = {};
    for (int i = 0; i < 3; ++i) turned[i] = rows[i][0] * v[0] + rows[i][1] * v[1] + rows[i][2] * v[2];
    return turned;
  }

  Vector3 column(int j) const { return {rows[0][j], rows[1][j], rows[2][j]}; }

  double cofactor(int i, int j) const {
    const auto &next = rows[(i + 1) % 3], &last = rows[(i + 2) % 3];
    return next[(j + 1) % 3] * last[(j + 2) % 3] - next[(j + 2) % 3] * last[(j + 1) % 3];
  }

  double determinant() const {
    return rows[0][0] * cofactor(0, 0) + rows[0][1] * cofactor(0, 1) + rows[0][2] * cofactor(0, 2);
  }

  /// Whether its rows lie in one plane, as far as float32 can tell.
  bool is_singular() const {
    double volume = 1;
    for (const auto& row : rows) volume *= std::hypot(row[0], row[1], row[2]);
    return std::abs(determinant()) <= 1e-6 * volume;
  }

  Transform inverse() const {
    Transform made;
    for (int i = 0; i < 9; ++i) made.rows[i / 3][i % 3] = cofactor(i % 3, i / 3) / determinant();
    const Vector3 shift = made.turn(column(3));
    for (int i = 0; i < 3; ++i) made.rows[i][3] = -shift[i];
    return made;
  }

  Transform after(const Transform& first) const {
    Transform made;
    for (int j = 0; j < 4; ++j) {
      const Vector3 turned = turn(first.column(j));
      for (int i = 0; i < 3; ++i) made.rows[i][j] = turned[i] + (j == 3 ? rows[i][3] : 0);
    }
    return made;
  }
};

void check_calibration(const CameraCalibration& camera, const std::string& name, const BevSettings& settings) {
  const auto expect = [&](bool holds, std::string_view key, const Matrix4& matrix, std::string_view fault) {
    if (!holds)
      fail(ErrorCode::kInvalidArgument, "camera {} has the {} matrix [{}], which {}", quote(name), key,
           join(matrix, ", "), fault);
  };
  const auto expect_regular = [&](std::string_view key, const Matrix4& matrix) {
    expect(std::ranges::all_of(matrix, [](float number) { return std::isfinite(number); }), key, matrix,
           "is not finite. Check the calibration");
    expect(!Transform::of(matrix).is_singular(), key, matrix, "is singular. Check the calibration");
    expect(std::abs(matrix[12]) + std::abs(matrix[13]) + std::abs(matrix[14]) < 1e-4F, key, matrix,
           "has a last row that does not start with three zeros. If it is transposed, give it row by row");
  };
  expect_regular("camera_to_lidar", camera.camera_to_lidar);
  expect_regular("intrinsics", camera.intrinsics);
  expect(camera.intrinsics[8] == 0 && camera.intrinsics[9] == 0, "intrinsics", camera.intrinsics,
         "has a third row that does not start with two zeros. If it is transposed, give it row by row");
  if (camera.lidar_to_image) expect_regular("lidar_to_image", *camera.lidar_to_image);
  if (!camera.image_augmentation) return;
  const float scale = settings.image_scale;
  const auto left = static_cast<float>(settings.image_crop[0]), top = static_cast<float>(settings.image_crop[1]);
  const Matrix4 wanted = {scale, 0, 0, -left, 0, scale, 0, -top, 0, 0, 1, 0, 0, 0, 0, 1};
  const auto is_near = [](float given, float own) { return std::abs(given - own) <= 1e-4F * (1 + std::abs(own)); };
  expect(std::ranges::equal(*camera.image_augmentation, wanted, is_near), "image augmentation",
         *camera.image_augmentation,
         format("is not the scaling by {} and the crop at ({}, {}) that its image gets. Set image_scale and "
                "image_crop to those that the model was trained with",
                scale, left, top));
}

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
    const Vector3 origin = pose.column(3);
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
    const Transform projection =
        camera.lidar_to_image ? Transform::of(*camera.lidar_to_image)
                              : Transform::of(camera.intrinsics).after(Transform::of(camera.camera_to_lidar).inverse());
    for (int j = 0; j < 12; ++j) *number++ = static_cast<float>(projection.rows[j / 4][j % 4]);
  }
  fill_runs(sample_frustums(network, calibration), geometry.pool_terms.elements<int32_t>(),
            geometry.pool_runs.elements<int32_t>());
  return geometry;
}

}  // namespace tenon
