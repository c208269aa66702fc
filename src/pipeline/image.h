#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace tenon {

constexpr int64_t kMaxImageSide = 65'535;
constexpr int64_t kMaxImagePixels = 250'000'000;

/// Rows of red, green and blue bytes, with no gaps.
struct Image {
  int width = 0;
  int height = 0;
  std::vector<uint8_t> pixels;
};

/// Decodes a JPEG or a PNG, known by its content, and turns it upright as its EXIF data asks. Alpha is dropped. A file
/// that is cut or damaged throws kInvalidFile, and one past the limits above kUnsupported. `name` is for messages.
Image decode_image(const Bytes& bytes, const std::string& name);
Image read_image(const std::string& path);

/// Sets all three channels to the luma of ITU-R 601.
void make_gray(Image& image);

}  // namespace tenon
