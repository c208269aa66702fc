#pragma once

#include "media/coded_video.h"
#include "pipeline/pictures/picture_math.h"
#include "pipeline/video/cuvid.h"

namespace tenon {

/// How a sequence's surfaces become upright RGB, but for their addresses and pitch. Throws DecoderRefusal for colours
/// that are no matter of a matrix.
pictures::VideoToRgb conversion_for(const cuvid::Sequence& sequence, const CodedFormat& traits);

}  // namespace tenon
