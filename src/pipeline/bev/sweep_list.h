#pragma once

#include "tenon/bev_files.h"

namespace tenon {

constexpr size_t kMostSweeps = 100;

/// A JSON list of {"points": a path from the list's own folder, "sweep2lidar": four rows of four, "age": seconds}.
std::vector<Sweep> read_sweep_list(const std::string& path, const PointOptions& options);

}  // namespace tenon
