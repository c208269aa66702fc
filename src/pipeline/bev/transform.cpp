#include "pipeline/bev/transform.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"

namespace tenon {

Transform Transform::of(const Matrix4& matrix) {
  Transform made;
  for (int i = 0; i < 12; ++i) made.rows[i / 4][i % 4] = matrix[i];
  return made;
}

Vector3 Transform::move(const Vector3& point) const {
  const auto [x, y, z] = turn(point);
  return {x + rows[0][3], y + rows[1][3], z + rows[2][3]};
}

double Transform::cofactor(int i, int j) const {
  const auto &next = rows[(i + 1) % 3], &last = rows[(i + 2) % 3];
  return next[(j + 1) % 3] * last[(j + 2) % 3] - next[(j + 2) % 3] * last[(j + 1) % 3];
}

double Transform::determinant() const {
  return rows[0][0] * cofactor(0, 0) + rows[0][1] * cofactor(0, 1) + rows[0][2] * cofactor(0, 2);
}

bool Transform::is_singular() const {
  double volume = 1;
  for (const auto& row : rows) volume *= std::hypot(row[0], row[1], row[2]);
  return std::abs(determinant()) <= 1e-6 * volume;
}

Transform Transform::inverse() const {
  Transform made;
  for (int i = 0; i < 9; ++i) made.rows[i / 3][i % 3] = cofactor(i % 3, i / 3) / determinant();
  const Vector3 shift = made.turn(column(3));
  for (int i = 0; i < 3; ++i) made.rows[i][3] = -shift[i];
  return made;
}

Transform Transform::after(const Transform& first) const {
  Transform made;
  for (int j = 0; j < 4; ++j) {
    const Vector3 turned = turn(first.column(j));
    for (int i = 0; i < 3; ++i) made.rows[i][j] = turned[i] + (j == 3 ? rows[i][3] : 0);
  }
  return made;
}

Vector3 turned(const Matrix4& matrix, const Vector3& direction) { return Transform::of(matrix).turn(direction); }

Vector3 moved(const Matrix4& matrix, const Vector3& point) { return Transform::of(matrix).move(point); }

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
