// What follows from BEVFusion's settings. tenon/bevfusion.h has their text form.
#pragma once

#include "tenon/bevfusion.h"

namespace tenon {

/// Throws kInvalidArgument, naming the key, for a value that no model could have. The rest need checked settings.
void check(const BevSettings& settings);

int64_t depth_bins(const BevSettings& settings);
/// Along x, y and z.
std::array<int64_t, 3> voxel_grid(const BevSettings& settings);
std::array<int64_t, 3> pool_grid(const BevSettings& settings);

/// Such as `voxel_size [0.075, 0.075, 0.2]`, for each of the keys.
std::string describe_keys(const BevSettings& settings, std::span<const std::string> keys);

}  // namespace tenon
