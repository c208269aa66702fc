// What follows from the cameras' calibration, and lasts as long as it does.
#pragma once

#include "pipeline/bev/network.h"

namespace tenon {

/// The network's inputs of these names.
struct BevGeometry {
  Tensor projections;
  Tensor pool_terms;
  Tensor pool_runs;
};

/// Throws kInvalidArgument, naming the camera and the matrix, for a calibration that is missing, singular or not
/// finite, or whose augmentation is not that of the settings.
BevGeometry compute_geometry(const BevDescription& network, std::span<const CameraCalibration> calibration);

}  // namespace tenon
