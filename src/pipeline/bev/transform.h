// Moving points and boxes between frames.
#pragma once

#include "tenon/bevfusion.h"

namespace tenon {

using Vector3 = std::array<double, 3>;

/// The first three rows of a matrix whose last is (0, 0, 0, 1). Only transform.cpp includes Eigen, which is slow to
/// compile and slow to run unless it is optimised.
struct Transform {
  std::array<double, 12> rows = {};

  static Transform of(const Matrix4& matrix);

  /// Without the translation.
  Vector3 turn(const Vector3& direction) const;
  Vector3 move(const Vector3& point) const;

  /// Whether its rows lie in one plane, as far as float32 can tell.
  bool is_singular() const;
  Transform inverse() const;
  Transform after(const Transform& first) const;
  /// (w, x, y, z) of its rotation, after one by `heading` about z.
  std::array<double, 4> quaternion(double heading) const;
};

/// By the matrix's 3x3 part alone.
Vector3 turned(const Matrix4& matrix, const Vector3& direction);
/// By its first three rows.
Vector3 moved(const Matrix4& matrix, const Vector3& point);

/// Throws kInvalidArgument unless it is a rotation and a translation. `name` is what the message calls it.
void check_rigid(const Matrix4& matrix, std::string_view name);

/// The angle from x towards y of the box's length.
double heading_of(const Box3d& box);

}  // namespace tenon
