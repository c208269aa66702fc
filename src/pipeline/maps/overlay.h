#pragma once

#include "media/font.h"
#include "media/image.h"
#include "media/level_image.h"

namespace tenon {

/// The number of pixels of each class, up to the greatest that is there.
std::vector<int64_t> pixels_by_class(const LevelImage& classes);

/// Tints each pixel in its class's colour, and lists the largest classes. With `has_background`, class 0 stays as it
/// is.
void draw_classes(Image& image, const LevelImage& classes, std::span<const std::string> labels, bool has_background,
                  const Font& font);
/// Tints the image from dark blue at the least depth to yellow at the greatest.
void draw_depths(Image& image, std::span<const float> depths);

}  // namespace tenon
