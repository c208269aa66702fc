#pragma once

#include "media/image.h"
#include "tenon/bevfusion.h"

namespace tenon {

/// What `write_bev_picture` saves. Up is the lidar's axis that the first camera looks along. The cameras that look
/// forwards are above the map and the others below it, each row from left to right.
Image draw_bev_picture(const BevFrame& frame, std::span<const Box3d> boxes, const BevSettings& settings);

}  // namespace tenon
