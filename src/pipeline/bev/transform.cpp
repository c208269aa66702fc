#include "pipeline/bev/transform.h"

#include <Eigen/Geometry>
#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"

namespace tenon {
namespace {

using Rows = Eigen::Matrix<double, 3, 4, Eigen::RowMajor>;

Eigen::AffineCompact3d affine_of(const Transform& transform) {
  return Eigen::AffineCompact3d(Rows(transform.rows.data()));
}

Transform transform_of(const Eigen::AffineCompact3d& affine) {
  Transform made;
  Rows::Map(made.rows.data()) = affine.matrix();
  return made;
}

Vector3 vector_of(const Eigen::Vector3d& vector) { return {vector.x(), vector.y(), vector.z()}; }

}  // namespace

Transform Transform::of(const Matrix4& matrix) {
  Transform made;
  std::copy_n(matrix.begin(), made.rows.size(), made.rows.begin());
  return made;
}

Vector3 Transform::turn(const Vector3& direction) const {
  return vector_of(affine_of(*this).linear() * Eigen::Vector3d(direction.data()));
}

Vector3 Transform::move(const Vector3& point) const {
  return vector_of(affine_of(*this) * Eigen::Vector3d(point.data()));
}

bool Transform::is_singular() const {
  const Eigen::Matrix3d linear = affine_of(*this).linear();
  return std::abs(linear.determinant()) <= 1e-6 * linear.rowwise().norm().prod();
}

Transform Transform::inverse() const { return transform_of(affine_of(*this).inverse()); }

Transform Transform::after(const Transform& first) const { return transform_of(affine_of(*this) * affine_of(first)); }

std::array<double, 4> Transform::quaternion(double heading) const {
  const Eigen::Matrix3d linear = affine_of(*this).linear();
  const Eigen::Quaterniond rotation(linear * Eigen::AngleAxisd(heading, Eigen::Vector3d::UnitZ()));
  return {rotation.w(), rotation.x(), rotation.y(), rotation.z()};
}

Vector3 turned(const Matrix4& matrix, const Vector3& direction) { return Transform::of(matrix).turn(direction); }

Vector3 moved(const Matrix4& matrix, const Vector3& point) { return Transform::of(matrix).move(point); }

void check_rigid(const Matrix4& matrix, std::string_view name) {
  constexpr double kTolerance = 1e-2;
  const Eigen::Matrix3d axes = affine_of(Transform::of(matrix)).linear();
  const double errors[] = {(axes.colwise().norm().array() - 1).abs().maxCoeff(),
                           (axes.col(0).cross(axes.col(1)) - axes.col(2)).norm(),
                           matrix[12],
                           matrix[13],
                           matrix[14],
                           matrix[15] - 1};
  if (std::ranges::all_of(errors, [](double error) { return std::abs(error) < kTolerance; }) &&
      std::ranges::all_of(matrix, [](float value) { return std::isfinite(value); }))
    return;
  fail(ErrorCode::kInvalidArgument,
       "{} is not a rotation and a translation. Give it row by row, with the translation in the last column.", name);
}

double heading_of(const Box3d& box) { return -box.yaw - std::numbers::pi / 2; }

}  // namespace tenon
