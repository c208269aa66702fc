// An image file, and EXIF data on its own.
#include "harness.h"
#include "media/image_formats.h"
#include "media/level_image.h"

namespace tenon::fuzz {

void test_one(const Bytes& input) {
  const int orientation = exif_orientation(input.text());
  TENON_ASSERT(orientation >= 1 && orientation <= 8);
  accepts([&] { measure_plain_jpeg(input, "image"); });
  accepts([&] { decode_level_png(input, "image"); });
  Image image;
  if (!accepts([&] { image = decode_image(input, "image"); })) return;
  TENON_ASSERT(image.width > 0 && image.height > 0 && image.pixels.size() == size_t{3} * image.width * image.height);
}

}  // namespace tenon::fuzz
