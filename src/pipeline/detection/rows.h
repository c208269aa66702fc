#pragma once

#include "pipeline/detection/settings.h"

namespace tenon {

/// The outputs of "decode" in the frame's pixels. An object whose mask is empty is left out. Throws kInvalidArgument
/// for a box or a score that is not finite.
std::vector<Detection> read_detections(const DetectorSettings& settings, const FrameResult& result);

}  // namespace tenon
