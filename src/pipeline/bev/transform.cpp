#include "pipeline/bev/transform.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"

namespace tenon {

Vector3 turned(const Matrix4& matrix, const Vector3& direction) {
  Vector3 result = {};
  for (size_t row = 0; row < 3; ++row)
    for (size_t column = 0; column < 3; ++column) result[row] += matrix[4 * row + column] * direction[column];
  return result;
}

Vector3 moved(const Matrix4& matrix, const Vector3& point) {
  const auto [x, y, z] = turned(matrix, point);
  return {x + matrix[3], y + matrix[7], z + matrix[11]};
}

void check_rigid(const Matrix4& matrix, std::string_view name) {
  constexpr double kTolerance = 1e-2;
  const Vector3 x = turned(matrix, {1, 0, 0}), y = turned(matrix, {0, 1, 0}), z = turned(matrix, {0, 0, 1});
  const Vector3 across = {x[1] * y[2] - x[2] * y[1], x[2] * y[0] - x[0] * y[2], x[0] * y[1] - x[1] * y[0]};
  const auto length = [](const Vector3& axis) { return std::hypot(axis[0], axis[1], axis[2]); };
  const double errors[] = {
      length(x) - 1, length(y) - 1, length(z) - 1, length({across[0] - z[0], across[1] - z[1], across[2] - z[2]}),
      matrix[12],    matrix[13],    matrix[14],    matrix[15] - 1};
  if (std::ranges::all_of(errors, [](double error) { return std::abs(error) < kTolerance; }) &&
      std::ranges::all_of(matrix, [](float value) { return std::isfinite(value); }))
    return;
  fail(ErrorCode::kInvalidArgument,
       "{} is not a rotation and a translation. Give it row by row, with the translation in the last column.", name);
}

double heading_of(const Box3d& box) { return -box.yaw - std::numbers::pi / 2; }

}  // namespace tenon
