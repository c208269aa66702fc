#pragma once

#include "media/image.h"

namespace tenon {

/// The file appears whole, with the mark of media/drawn_mark.h.
void write_jpeg(const std::string& path, const Image& image);

}  // namespace tenon
