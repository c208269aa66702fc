#pragma once

#include "pipeline/batcher.h"

namespace tenon {

/// What a run borrows from its pipeline.
struct PipelineParts {
  Batcher& batcher;
  PixelPool& pool;
  const Executors& executors;
  const PipelineOptions& options;
};

/// Does what `Pipeline::process` says.
void process_inputs(const PipelineParts& parts, const std::vector<std::string>& inputs, const FrameReceiver& receiver,
                    const ReadOptions& reading);

}  // namespace tenon
