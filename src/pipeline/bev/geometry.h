// What follows from the cameras' calibration, and lasts as long as it does.
#pragma once

#include "pipeline/bev/network.h"

namespace tenon {

struct BevGeometry {
  // The network's inputs of these names.
  Tensor projections;
  Tensor pool_terms;
  Tensor pool_runs;
};

/// Throws kInvalidArgument for a camera whose calibration is missing, or fails `check_calibration`.
BevGeometry compute_geometry(const BevDescription& network, std::span<const CameraCalibration> calibration);

}  // namespace tenon
