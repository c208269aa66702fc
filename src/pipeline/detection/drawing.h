#pragma once

#include "media/font.h"
#include "media/image.h"
#include "tenon/detect.h"

namespace tenon {

/// Draws masks, boxes, keypoints and labels, in a colour for each class and a size that suits the image. A class with
/// no name, or with one that the font cannot show, is shown by its number. A detection that has a track shows it, and
/// has its colour. `remarks` is empty, or has more to say of each detection.
void draw_detections(Image& image, std::span<const Detection> detections, std::span<const std::string> labels,
                     const Font& font = {}, std::span<const std::string> remarks = {});

}  // namespace tenon
