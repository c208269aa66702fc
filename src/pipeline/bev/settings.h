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

/// The value of the key "defaults" that asks for them.
constexpr std::string_view kNuscenes = "nuscenes";

/// As `parse_bev_settings`, but what no model's shapes can confirm must be given, unless the text asks for nuScenes'.
BevSettings parse_stated_bev_settings(std::string_view text, std::string_view name);

}  // namespace tenon
