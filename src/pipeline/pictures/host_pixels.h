#pragma once

#include "media/image.h"
#include "tenon/pipeline.h"

namespace tenon {

/// A copy of an RGB frame, which in a GPU's memory must have no gaps. `storage` is memory that the image may take over.
Image image_of(const Frame& frame, std::vector<uint8_t> storage = {});

}  // namespace tenon
