#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace tenon {

constexpr int64_t kMaxImageSide = 65'535;
constexpr int64_t kMaxImagePixels = 250'000'000;
constexpr size_t kMaxImageFileBytes = 2'000'000'000;

/// Rows of red, green and blue bytes, with no gaps.
struct Image {
  int width = 0;
  int height = 0;
  std::vector<uint8_t> pixels;
};

/// Decodes a JPEG, PNG, WebP or BMP, known by its content, and turns it upright as its EXIF data asks. Alpha is
/// dropped. A file that is cut or damaged throws kInvalidFile, and one past the limits above kUnsupported. `name` is
/// for messages, and `storage` is memory that the image may take over.
Image decode_image(const Bytes& bytes, const std::string& name, std::vector<uint8_t> storage = {});
Image read_image(const std::string& path);

/// The file's bytes, within the limit above.
Bytes read_image_file(const std::string& path);

}  // namespace tenon
