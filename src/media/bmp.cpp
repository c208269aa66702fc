// Windows bitmaps: every header from OS/2's to version 5, with palettes, bit fields or run lengths.
#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"
#include "media/image_formats.h"

namespace tenon {
namespace {

constexpr size_t kFileHeaderBytes = 14;
constexpr uint32_t kOldestHeaderBytes = 12;
constexpr uint32_t kPlain = 0, kRuns8 = 1, kRuns4 = 2, kBitFields = 3, kBitFieldsWithAlpha = 6;

class BmpDecoder {
 public:
  BmpDecoder(std::string_view file, const std::string& name) : file_(file), name_(name) {}

  Image decode() {
    const uint32_t header_bytes = number(kFileHeaderBytes, 4);
    const bool oldest = header_bytes == kOldestHeaderBytes;
    if (!oldest && (header_bytes < 40 || header_bytes > 124)) fail_damaged_image(name_, "its BMP header is unknown");
    const int64_t width = oldest ? int64_t{number(18, 2)} : static_cast<int32_t>(number(18, 4));
    const int64_t height = oldest ? int64_t{number(20, 2)} : static_cast<int32_t>(number(22, 4));
    if (width < 1 || height == 0) fail_damaged_image(name_, "it has no pixels");
    check_image_size(width, std::abs(height), name_);
    image_ = {static_cast<int>(width), static_cast<int>(std::abs(height))};
    top_down_ = height < 0;
    bits_ = number(oldest ? 24 : 28, 2);
    const uint32_t compression = oldest ? kPlain : number(30, 4);
    const bool fields = (compression == kBitFields || compression == kBitFieldsWithAlpha) && bits_ >= 16;
    const bool runs = (compression == kRuns8 && bits_ == 8) || (compression == kRuns4 && bits_ == 4);
    if ((compression != kPlain && !fields && !runs) || bits_ > 32 || (!std::has_single_bit(bits_) && bits_ != 24)) {
      fail(ErrorCode::kUnsupported, "the image {} is a BMP of {} bits with compression {}. Convert it to PNG.",
           quote(name_), bits_, compression);
    }
    if (bits_ <= 8) read_palette(kFileHeaderBytes + header_bytes, oldest ? 0 : number(46, 4), oldest ? 3 : 4);
    if (bits_ == 16) masks_ = {0x7C00, 0x03E0, 0x001F};
    if (fields) masks_ = {number(54, 4), number(58, 4), number(62, 4)};
    if (runs) {
      read_runs(number(10, 4));
    } else {
      read_rows(number(10, 4));
    }
    return std::move(image_);
  }

 private:
  uint32_t number(size_t at, size_t width) const {
    if (at + width > file_.size()) fail_damaged_image(name_, "it ends early");
    return little_endian(file_, at, width);
  }

  void read_palette(size_t start, uint32_t count, size_t entry_bytes) {
    if (count == 0 || count > 1U << bits_) count = 1U << bits_;
    for (uint32_t i = 0; i < count; ++i) palette_.at(i) = number(start + i * entry_bytes, 3);
  }

  /// The value numbered `index` in a row of them, which starts in the high bits of the byte at `start`.
  uint32_t value_at(size_t start, size_t index) const {
    if (bits_ >= 8) return number(start + index * bits_ / 8, bits_ / 8);
    return number(start + index * bits_ / 8, 1) >> (8 - bits_ - index * bits_ % 8) & ((1U << bits_) - 1);
  }

  /// Runs may overshoot a row.
  void set(int64_t x, int64_t stored_row, uint32_t value) {
    if (x >= image_.width) return;
    if (bits_ <= 8) value = palette_.at(value);
    uint8_t* pixel = &image_.pixels[3 * ((top_down_ ? stored_row : image_.height - 1 - stored_row) * image_.width + x)];
    for (const uint32_t mask : masks_) *pixel++ = mask == 0 ? 0 : uint64_t{value & mask} * 255 / mask;
  }

  void read_rows(size_t start) {
    const size_t row_bits = size_t{bits_} * image_.width;
    const size_t pitch = (row_bits + 31) / 32 * 4;
    number(start + pitch * (image_.height - 1) + (row_bits - 1) / 8, 1);
    image_.pixels.resize(size_t{3} * image_.width * image_.height);
    for (int row = 0; row < image_.height; ++row) {
      for (int x = 0; x < image_.width; ++x) set(x, row, value_at(start + row * pitch, x));
    }
  }

  void read_runs(size_t at) {
    constexpr uint32_t kEndOfRow = 0, kEndOfImage = 1, kJump = 2;
    image_.pixels.resize(size_t{3} * image_.width * image_.height);
    for (int64_t x = 0, row = 0; row < image_.height;) {
      const uint32_t count = number(at, 1);
      const uint32_t code = number(at + 1, 1);
      at += 2;
      if (count > 0) {
        for (uint32_t i = 0; i < count; ++i) set(x++, row, value_at(at - 1, i % (8 / bits_)));
      } else if (code == kEndOfRow) {
        x = 0;
        ++row;
      } else if (code == kEndOfImage) {
        return;
      } else if (code == kJump) {
        x += number(at, 1);
        row += number(at + 1, 1);
        at += 2;
      } else {
        for (uint32_t i = 0; i < code; ++i) set(x++, row, value_at(at, i));
        at += (size_t{code} * bits_ + 15) / 16 * 2;
      }
    }
  }

  std::string_view file_;
  const std::string& name_;
  Image image_;
  bool top_down_ = false;
  uint32_t bits_ = 0;
  std::array<uint32_t, 3> masks_ = {0xFF0000, 0x00FF00, 0x0000FF};
  std::array<uint32_t, 256> palette_{};
};

}  // namespace

Image decode_bmp(const Bytes& bytes, const std::string& name) { return BmpDecoder(bytes.text(), name).decode(); }

}  // namespace tenon
