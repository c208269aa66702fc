// Windows bitmaps, by stb. It reads zeros past the end of a file and stale memory past the end of a palette, misreads
// some headers and knows no run lengths. So it gets each file anew, checked, under the one header that it reads
// rightly.
#define STB_IMAGE_STATIC
#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_NO_FAILURE_STRINGS
#include <stb/stb_image.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>

#include "base/error.h"
#include "media/image_formats.h"

namespace tenon {
namespace {

constexpr uint32_t kFileHeaderBytes = 14, kOldestHeaderBytes = 12, kUsualHeaderBytes = 40;
constexpr uint32_t kPlain = 0, kRuns8 = 1, kRuns4 = 2, kBitFields = 3, kBitFieldsWithAlpha = 6;

struct BmpFile {
  std::string_view content;
  const std::string& name;

  uint32_t number(size_t at, size_t width) const {
    if (at + width > content.size()) fail_damaged_image(name, "it ends early");
    return little_endian(content, at, width);
  }
};

size_t pitch_of(int64_t width, uint32_t bits) { return (width * bits + 31) / 32 * 4; }

/// As rows of 8 bits a pixel. Runs may overshoot a row.
std::string expand_runs(const BmpFile& file, size_t at, int64_t width, int64_t height, uint32_t bits) {
  constexpr uint32_t kEndOfRow = 0, kEndOfImage = 1, kJump = 2;
  std::string rows(pitch_of(width, 8) * height, '\0');
  for (int64_t x = 0, row = 0; row < height;) {
    const uint32_t count = file.number(at, 1), code = file.number(at + 1, 1);
    at += 2;
    const bool is_literal = count == 0 && code > kJump;
    for (uint32_t i = 0; i < (is_literal ? code : count); ++i, ++x) {
      const uint32_t byte = is_literal ? file.number(at + i * bits / 8, 1) : code;
      if (x < width)
        rows[row * pitch_of(width, 8) + x] = static_cast<char>(bits == 8 ? byte : i % 2 == 0 ? byte >> 4 : byte & 15);
    }
    if (is_literal) at += (size_t{code} * bits + 15) / 16 * 2;
    if (count == 0 && code == kEndOfImage) break;
    if (count == 0 && code == kEndOfRow) x = 0, ++row;
    if (count == 0 && code == kJump) x += file.number(at, 1), row += file.number(at + 1, 1), at += 2;
  }
  return rows;
}

/// `table` is a palette or three masks.
Image decode_with_stb(std::array<int64_t, 2> size, uint32_t bits, const std::vector<uint32_t>& table,
                      std::string_view rows, const std::string& name) {
  std::vector<int64_t> words = {0,
                                0,
                                kFileHeaderBytes + kUsualHeaderBytes + 4 * std::ssize(table),
                                kUsualHeaderBytes,
                                size[0],
                                size[1],
                                1 | bits << 16,
                                table.size() == 3 ? kBitFields : kPlain,
                                0,
                                0,
                                0,
                                0,
                                0};
  words.insert(words.end(), table.begin(), table.end());
  std::vector<stbi_uc> file = {'B', 'M'};
  for (const int64_t word : words)
    for (const int shift : {0, 8, 16, 24}) file.push_back(static_cast<stbi_uc>(word >> shift));
  file.insert(file.end(), rows.begin(), rows.end());
  Image image;
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load_from_memory(file.data(), static_cast<int>(file.size()), &image.width, &image.height, nullptr, 3),
      stbi_image_free);
  if (!pixels) fail_damaged_image(name, "its BMP data cannot be read");
  image.pixels.assign(pixels.get(), pixels.get() + size_t{3} * image.width * image.height);
  // stb widens a short field by repeating its bits, where Pillow, with which networks are trained, scales it.
  for (size_t channel = 0; table.size() == 3 && channel < 3; ++channel) {
    const int field = std::popcount(table[channel]);
    for (size_t at = channel; field < 8 && at < image.pixels.size(); at += 3)
      image.pixels[at] = (image.pixels[at] >> (8 - field)) * 255 / ((1 << field) - 1);
  }
  return image;
}

}  // namespace

Image decode_bmp(const Bytes& bytes, const std::string& name) {
  const BmpFile file = {bytes.text(), name};
  const uint32_t header_bytes = file.number(kFileHeaderBytes, 4), start = file.number(10, 4);
  const bool oldest = header_bytes == kOldestHeaderBytes;
  if (!oldest && (header_bytes < kUsualHeaderBytes || header_bytes > 124))
    fail_damaged_image(name, "its BMP header is unknown");
  const int64_t width = oldest ? int64_t{file.number(18, 2)} : static_cast<int32_t>(file.number(18, 4));
  const int64_t height = oldest ? int64_t{file.number(20, 2)} : static_cast<int32_t>(file.number(22, 4));
  if (width < 1 || height == 0) fail_damaged_image(name, "it has no pixels");
  const int64_t rows = std::abs(height);
  check_image_size(width, rows, name);
  const uint32_t bits = file.number(oldest ? 24 : 28, 2), compression = oldest ? kPlain : file.number(30, 4);
  const bool fields = (compression == kBitFields || compression == kBitFieldsWithAlpha) && (bits == 16 || bits == 32);
  const bool runs = (compression == kRuns8 && bits == 8) || (compression == kRuns4 && bits == 4);
  if ((compression != kPlain && !fields && !runs) ||
      std::ranges::count(std::array{1U, 4U, 8U, 16U, 24U, 32U}, bits) == 0) {
    fail(ErrorCode::kUnsupported, "the image {} is a BMP of {} bits with compression {}. Convert it to PNG.",
         quote(name), bits, compression);
  }

  std::vector<uint32_t> table(bits <= 8 ? 256 : 0);
  if (bits <= 8) {
    const uint32_t stated = oldest ? 0 : file.number(46, 4),
                   count = stated == 0 ? 1U << bits : std::min(stated, 1U << bits);
    for (uint32_t i = 0; i < count; ++i)
      table[i] = file.number(kFileHeaderBytes + header_bytes + i * (oldest ? 3 : 4), 3);
  }
  if (bits == 16) table = {0x7C00, 0x03E0, 0x001F};
  if (fields) table = {file.number(54, 4), file.number(58, 4), file.number(62, 4)};
  // stb takes fields of up to 8 bits.
  for (size_t i = 0; fields && i < 3; ++i)
    table[i] &= ~0U << std::max(0, static_cast<int>(std::bit_width(table[i])) - 8);
  if (runs) return decode_with_stb({width, height}, 8, table, expand_runs(file, start, width, rows, bits), name);
  file.number(start + pitch_of(width, bits) * (rows - 1) + (width * bits - 1) / 8, 1);
  return decode_with_stb({width, height}, bits, table, file.content.substr(start, pitch_of(width, bits) * rows), name);
}

}  // namespace tenon
