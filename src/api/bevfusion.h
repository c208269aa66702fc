// `build_bevfusion` and `open_bevfusion`, for the other front ends.
#pragma once

#include "api/job.h"
#include "tenon/bevfusion.h"

namespace tenon {

/// Reads the frame to check the precision on, once the network's settings are known. It may give none.
using BevProbe = std::function<std::optional<BevFrame>(const BevSettings& settings, int point_columns)>;

/// `probe` takes the place of the options' `check_frame`.
void build_bev_engine(const std::string& model_folder, const std::string& engine_path, const BevBuildOptions& build,
                      const EngineOptions& options, const BevProbe& probe = {});
BevFusion open_bev_network(const std::string& path, const BevBuildOptions& build, const EngineOptions& options);

}  // namespace tenon
