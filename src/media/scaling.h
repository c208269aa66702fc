// Scaling and joining pictures that are to be looked at. A network's input is made elsewhere.
#pragma once

#include "media/image.h"

namespace tenon {

/// Three bytes a pixel, in the caller's memory.
struct PixelRows {
  const uint8_t* pixels = nullptr;
  int width = 0;
  int height = 0;
  int64_t pitch_bytes = 0;  ///< Zero for rows with no gaps.
  bool is_bgr = false;
};

/// Each pixel is the mean of those that it covers.
Image scaled(const PixelRows& from, int width, int height);
/// As large as it can be in its own shape, in the middle of a black image.
Image fitted(const Image& image, int width, int height);
/// `part` must fit there.
void paste(Image& onto, const Image& part, int left, int top);

}  // namespace tenon
