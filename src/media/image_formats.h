// What the decoders share.
#pragma once

#include <csetjmp>
#include <optional>
#include <string_view>

#include "media/image.h"

namespace tenon {

/// An image as it is stored.
struct StoredImage {
  Image image;
  int orientation = 1;  ///< EXIF's number, 1 to 8.
};

StoredImage decode_jpeg(const Bytes& bytes, const std::string& name, std::vector<uint8_t> storage);
StoredImage decode_png(const Bytes& bytes, const std::string& name);
StoredImage decode_webp(const Bytes& bytes, const std::string& name);
Image decode_bmp(const Bytes& bytes, const std::string& name);

/// The size, with no pixels, of a JPEG that hardware decoders take: undamaged, upright, baseline, and in YCbCr with one
/// of the three usual samplings. Nothing for any other file.
std::optional<Image> measure_plain_jpeg(const Bytes& bytes, const std::string& name);

/// The number that `width` bytes at `at` hold, the lowest first. Zero if they lie past the end.
uint32_t little_endian(std::string_view bytes, size_t at, size_t width);

/// The orientation in EXIF data, given from its TIFF header on. 1 if there is none to be read.
int exif_orientation(std::string_view tiff);
void check_image_size(int64_t width, int64_t height, const std::string& name);
[[noreturn]] void fail_damaged_image(const std::string& name, std::string_view cause);

/// Calls into a C library that reports errors by jumping to `escape`; false if it did. The jump runs no destructors,
/// so `calls` must own nothing.
template <class Calls>
[[gnu::noinline]] bool call_or_escape(std::jmp_buf& escape, const Calls& calls) {
  if (setjmp(escape) != 0) return false;
  calls();
  return true;
}

}  // namespace tenon
