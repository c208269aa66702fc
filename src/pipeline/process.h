#pragma once

#include "pipeline/batcher.h"

namespace tenon {

/// Does what `Pipeline::process` says.
void process_inputs(Batcher& batcher, PixelPool& pool, const PipelineOptions& options,
                    const std::vector<std::string>& inputs, const FrameReceiver& receiver, bool play_live);

}  // namespace tenon
