#pragma once

#include "pipeline/pixel_pool.h"
#include "tenon/bev_files.h"

namespace tenon {

/// As the public one, with the images in the pool's memory, which is pinned if the pool has a GPU.
BevFrame read_bev_frame(const std::string& folder, const BevSettings& settings, const PointOptions& options,
                        const std::string& points_path, PixelPool& pool);

}  // namespace tenon
