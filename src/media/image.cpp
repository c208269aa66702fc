#include "media/image.h"

#include <algorithm>

#include "base/address.h"
#include "base/error.h"
#include "base/open_file.h"
#include "io/text.h"
#include "media/image_formats.h"

namespace tenon {
namespace {

Image upright(StoredImage stored) {
  const int orientation = stored.orientation;
  if (orientation == 1) return std::move(stored.image);
  const Image& from = stored.image;
  const bool transposed = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image to{transposed ? from.height : from.width, transposed ? from.width : from.height,
           std::vector<uint8_t>(from.pixels.size())};
  uint8_t* next = to.pixels.data();
  for (int y = 0; y < to.height; ++y) {
    for (int x = 0; x < to.width; ++x) {
      const int64_t column = transposed ? y : x;
      const int64_t row = transposed ? x : y;
      const int64_t pixel =
          (from_bottom ? from.height - 1 - row : row) * from.width + (from_right ? from.width - 1 - column : column);
      next = std::copy_n(&from.pixels[3 * pixel], 3, next);
    }
  }
  return to;
}

/// The name of a format that Tenon recognises and does not decode, or nothing.
std::string_view other_format(std::string_view content) {
  const auto has = [&](size_t at, std::string_view mark) {
    return content.size() > at && content.substr(at).starts_with(mark);
  };
  if (has(0, "GIF8")) return "GIF";
  if (has(0, "II*") || (has(0, "MM") && has(3, "*"))) return "TIFF";
  if (has(4, "ftyphei") || has(4, "ftypmif")) return "HEIC";
  if (has(4, "ftypavi")) return "AVIF";
  return {};
}

}  // namespace

uint32_t little_endian(std::string_view bytes, size_t at, size_t width) {
  uint32_t value = 0;
  for (size_t i = 0; i < width && at + width <= bytes.size(); ++i) {
    value |= uint32_t{static_cast<uint8_t>(bytes[at + i])} << 8 * i;
  }
  return value;
}

int exif_orientation(std::string_view tiff) {
  const bool big_endian = tiff.starts_with("MM");
  const auto number = [&](size_t at, size_t width) {
    size_t value = 0;
    for (size_t i = 0; i < width && at + width <= tiff.size(); ++i) {
      value = value << 8 | static_cast<uint8_t>(tiff[at + (big_endian ? i : width - 1 - i)]);
    }
    return value;
  };
  constexpr size_t kOrientationTag = 0x112;
  constexpr size_t kLongType = 4;
  const size_t directory = number(4, 4);
  for (size_t i = 0; i < number(directory, 2); ++i) {
    const size_t entry = directory + 2 + 12 * i;
    if (number(entry, 2) != kOrientationTag) continue;
    const size_t value = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

void check_image_size(int64_t width, int64_t height, const std::string& name) {
  if (width <= kMaxImageSide && height <= kMaxImageSide && width * height <= kMaxImagePixels) return;
  fail(ErrorCode::kUnsupported,
       "the image {} is {} by {} pixels; the limits are {} a side and {} million in all. Scale it down first.",
       quote(name), width, height, kMaxImageSide, kMaxImagePixels / 1'000'000);
}

void fail_damaged_image(const std::string& name, std::string_view cause) {
  fail(ErrorCode::kInvalidFile, "the image {} is cut or damaged ({}). Download or save it again.", quote(name),
       printable(cause));
}

Image decode_image(const Bytes& bytes, const std::string& name, std::vector<uint8_t> storage) {
  storage.clear();
  const std::string_view content = bytes.text();
  if (content.starts_with("\xFF\xD8")) return upright(decode_jpeg(bytes, name, std::move(storage)));
  if (content.starts_with("\x89PNG")) return upright(decode_png(bytes, name));
  if (content.starts_with("RIFF") && content.size() >= 12 && content.substr(8, 4) == "WEBP") {
    return upright(decode_webp(bytes, name));
  }
  if (content.starts_with("BM")) return decode_bmp(bytes, name);
  if (content.empty()) fail(ErrorCode::kInvalidFile, "the image {} is empty. Download or save it again.", quote(name));
  refuse_lfs_pointer(content, name);
  if (const std::string_view kind = other_format(content); !kind.empty()) {
    fail(ErrorCode::kUnsupported, "the image {} is in the {} format. Convert it to JPEG or PNG.", quote(name), kind);
  }
  fail(ErrorCode::kInvalidFile, "{} is not a JPEG, PNG, WebP or BMP image. Check the path, or convert it.",
       quote(name));
}

Image read_image(const std::string& path) { return decode_image(read_image_file(path), path); }

Bytes read_image_file(const std::string& path) {
  if (resembles_address(path)) {
    fail(ErrorCode::kIo, "{} is no image file. A camera goes where a stream of inputs is taken.",
         quote(without_secrets(path)));
  }
  const OpenFile file(path, "image");
  if (file.size() <= kMaxImageFileBytes) return file.read_all();
  fail(ErrorCode::kUnsupported,
       "{} has {}, and the limit for an image is {}. If it is a video, give it a video's extension.", quote(path),
       format_bytes(static_cast<double>(file.size())), format_bytes(kMaxImageFileBytes));
}

}  // namespace tenon
