#include <webp/decode.h>

#include "base/error.h"
#include "media/image_formats.h"

namespace tenon {
namespace {

int orientation_of(std::string_view file) {
  constexpr size_t kChunkHeader = 8;
  for (size_t at = 12; at + kChunkHeader <= file.size();) {
    const size_t size = little_endian(file, at + 4, 4);
    if (file.substr(at, 4) == "EXIF") {
      std::string_view exif = file.substr(at + kChunkHeader, size);
      // Some programs keep the prefix that JPEG's marker has.
      if (exif.starts_with(std::string_view("Exif\0\0", 6))) exif.remove_prefix(6);
      return exif_orientation(exif);
    }
    at += kChunkHeader + size + size % 2;
  }
  return 1;
}

}  // namespace

StoredImage decode_webp(const Bytes& bytes, const std::string& name) {
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  WebPBitstreamFeatures features{};
  if (WebPGetFeatures(data, bytes.size(), &features) != VP8_STATUS_OK) {
    fail_damaged_image(name, "its WebP header cannot be read");
  }
  if (features.has_animation != 0) {
    fail(ErrorCode::kUnsupported, "the image {} is an animated WebP. Save one frame, or convert it to a video.",
         quote(name));
  }
  check_image_size(features.width, features.height, name);
  StoredImage stored{
      {features.width, features.height, std::vector<uint8_t>(size_t{3} * features.width * features.height)},
      orientation_of(bytes.text())};
  std::vector<uint8_t>& pixels = stored.image.pixels;
  if (WebPDecodeRGBInto(data, bytes.size(), pixels.data(), pixels.size(), 3 * features.width) == nullptr) {
    fail_damaged_image(name, "its WebP data cannot be read");
  }
  return stored;
}

}  // namespace tenon
