#pragma once

#include "media/image.h"

namespace tenon {

/// The file appears whole.
void write_jpeg(const std::string& path, const Image& image);

}  // namespace tenon
