// `build_bevfusion` and `open_bevfusion`, for callers that show progress.
#pragma once

#include "api/requests.h"
#include "tenon/bevfusion.h"

namespace tenon {

void build_bev_engine(const std::string& model_folder, const std::string& engine_path, const BevBuildOptions& build,
                      const CompileOptions& options, ProgressCallback progress = {});
BevFusion open_bev_network(const std::string& path, const BevBuildOptions& build, const CompileOptions& options,
                           ProgressCallback progress = {});

}  // namespace tenon
