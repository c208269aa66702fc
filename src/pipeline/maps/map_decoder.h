// Resizes a network's map to its frame, where the network ran.
#pragma once

#include "pipeline/maps/map_head.h"
#include "pipeline/pipeline.h"

namespace tenon {

/// For `PipelineOptions::decode` of a pipeline with these executors.
decltype(PipelineOptions::decode) map_decoder(const MapHead& head, const Executors& executors);

/// From such a pipeline's result: uint16[height, width] of classes, or float32 of depths.
const Tensor& map_in(const FrameResult& result);
/// Throws kInvalidArgument if it has a value that is not finite, or is no class.
void check_map(const MapHead& head, const FrameResult& result);

}  // namespace tenon
