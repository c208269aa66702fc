// What `tenon bevfusion` prints for a frame.
#pragma once

#include "command.h"
#include "tenon/bevfusion.h"

namespace tenon::cli {

/// Follows --json and --layers.
void print_bev_frame(const Arguments& arguments, const BevFusion& network, const std::string& folder, int64_t points,
                     const BevResult& result, const std::optional<BevTimes>& times);

}  // namespace tenon::cli
