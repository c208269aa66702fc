// `build_bevfusion` and `open_bevfusion`, for the other front ends.
#pragma once

#include "api/job.h"
#include "tenon/bevfusion.h"

namespace tenon {

void build_bev_engine(const std::string& model_folder, const std::string& engine_path, const BevBuildOptions& build,
                      const EngineOptions& options);
BevFusion open_bev_network(const std::string& path, const BevBuildOptions& build, const EngineOptions& options);

}  // namespace tenon
