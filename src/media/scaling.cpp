#include "media/scaling.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tenon {

Image scaled(const PixelRows& from, int width, int height) {
  Image image = {width, height, std::vector<uint8_t>(size_t{3} * width * height)};
  const int64_t pitch = from.pitch_bytes > 0 ? from.pitch_bytes : int64_t{3} * from.width;
  const auto covered = [](int64_t at, int64_t old_side, int64_t side) {
    return std::pair(at * old_side / side, std::max(at * old_side / side + 1, (at + 1) * old_side / side));
  };
  uint8_t* out = image.pixels.data();
  for (int y = 0; y < height; ++y) {
    const auto [top, bottom] = covered(y, from.height, height);
    for (int x = 0; x < width; ++x) {
      const auto [left, right] = covered(x, from.width, width);
      for (int channel = 0; channel < 3; ++channel) {
        const int source = from.is_bgr ? 2 - channel : channel;
        int64_t sum = 0;
        for (int64_t row = top; row < bottom; ++row)
          for (int64_t column = left; column < right; ++column) sum += from.pixels[row * pitch + 3 * column + source];
        *out++ = static_cast<uint8_t>(sum / ((bottom - top) * (right - left)));
      }
    }
  }
  return image;
}

Image fitted(const Image& image, int width, int height) {
  const double scale = std::min(static_cast<double>(width) / image.width, static_cast<double>(height) / image.height);
  const auto side = [&](int old_side) { return std::max(1, static_cast<int>(std::lround(old_side * scale))); };
  const Image part = scaled({image.pixels.data(), image.width, image.height}, side(image.width), side(image.height));
  Image whole = {width, height, std::vector<uint8_t>(size_t{3} * width * height)};
  paste(whole, part, (width - part.width) / 2, (height - part.height) / 2);
  return whole;
}

void paste(Image& onto, const Image& part, int left, int top) {
  for (size_t y = 0; std::cmp_less(y, part.height); ++y)
    std::copy_n(&part.pixels[3 * y * part.width], 3 * part.width, &onto.pixels[3 * ((top + y) * onto.width + left)]);
}

}  // namespace tenon
