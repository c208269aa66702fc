// Moving points and boxes between frames.
#pragma once

#include "tenon/bevfusion.h"

namespace tenon {

using Vector3 = std::array<double, 3>;

/// By the matrix's 3x3 part alone.
Vector3 turned(const Matrix4& matrix, const Vector3& direction);
/// By its first three rows.
Vector3 moved(const Matrix4& matrix, const Vector3& point);

/// Throws kInvalidArgument unless it is a rotation and a translation. `name` is what the message calls it.
void check_rigid(const Matrix4& matrix, std::string_view name);

/// The angle from x towards y of the box's length.
double heading_of(const Box3d& box);

}  // namespace tenon
