#pragma once

#include "media/video_decoder.h"
#include "pipeline/video/video_engines.h"

namespace tenon {

/// Decodes on a GPU, and leaves the pictures there. Counting from `first_index`, only those whose index is a multiple
/// of `every` get pixels. The references must outlive it.
std::unique_ptr<VideoDecoder> nvdec_decoder(VideoEngines& engines, const InputFile& input, bool paced,
                                            const std::atomic<bool>& stop, int64_t first_index, int every);

}  // namespace tenon
