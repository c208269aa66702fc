#pragma once

#include "pipeline/image.h"

namespace tenon {

/// The file appears whole.
void write_jpeg(const std::string& path, const Image& image);

}  // namespace tenon
