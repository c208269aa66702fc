#include <png.h>

#include <array>
#include <cstring>

#include "base/error.h"
#include "io/zip.h"
#include "media/image_formats.h"
#include "media/level_image.h"

namespace tenon {
namespace {

class PngDecoder {
 public:
  PngDecoder(const Bytes& bytes, const std::string& name) : unread_(bytes.span()), name_(name) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  StoredImage decode() {
    const std::pair<int64_t, int64_t> size = read_header();
    const int64_t width = size.first, height = size.second;
    int passes = 1;
    call([&] {
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_strip_alpha(png_);
      png_set_gray_to_rgb(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    TENON_ASSERT(png_get_rowbytes(png_, info_) == static_cast<size_t>(3 * width));
    StoredImage stored{{static_cast<int>(width), static_cast<int>(height), std::vector<uint8_t>(3 * width * height)}};
    call([&] {
      for (int64_t row = 0; row < passes * height; ++row) {
        png_read_row(png_, &stored.image.pixels[3 * width * (row % height)], nullptr);
      }
      png_read_end(png_, info_);
    });
    png_uint_32 exif_bytes = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &exif_bytes, &exif) != 0) {
      stored.orientation = exif_orientation({reinterpret_cast<const char*>(exif), exif_bytes});
    }
    return stored;
  }

  LevelImage decode_levels() {
    const auto [width, height] = read_header();
    if ((png_get_color_type(png_, info_) & (PNG_COLOR_MASK_COLOR | PNG_COLOR_MASK_PALETTE)) == PNG_COLOR_MASK_COLOR) {
      fail(ErrorCode::kUnsupported,
           "{} is in colour. Save it in grey or with a palette, so that each pixel is a number.", quote(name_));
    }
    const int64_t level_bytes = png_get_bit_depth(png_, info_) == 16 ? 2 : 1, row_bytes = level_bytes * width;
    int passes = 1;
    call([&] {
      png_set_packing(png_);
      png_set_strip_alpha(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    TENON_ASSERT(png_get_rowbytes(png_, info_) == static_cast<size_t>(row_bytes));
    std::vector<uint8_t> bytes(row_bytes * height);
    call([&, rows = height] {
      for (int64_t row = 0; row < passes * rows; ++row) png_read_row(png_, &bytes[row_bytes * (row % rows)], nullptr);
      png_read_end(png_, info_);
    });
    LevelImage image{static_cast<int>(width), static_cast<int>(height), std::vector<uint16_t>(width * height)};
    for (size_t i = 0; i < image.levels.size(); ++i)
      image.levels[i] = level_bytes == 1 ? bytes[i] : bytes[2 * i] << 8 | bytes[2 * i + 1];
    return image;
  }

 private:
  /// Gives the width and the height.
  std::pair<int64_t, int64_t> read_header() {
    call([&] {
      png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, stop, [](png_structp, const char*) {});
      info_ = png_create_info_struct(png_);
    });
    if (info_ == nullptr) throw std::bad_alloc();
    call([&] {
      png_set_read_fn(png_, this, read);
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
      // Text and colour profiles are not used, and may unpack to any size.
      constexpr std::string_view kSkipped("iCCP\0iTXt\0zTXt\0tEXt\0", 20);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, reinterpret_cast<png_const_bytep>(kSkipped.data()), 4);
      png_read_info(png_, info_);
    });
    const int64_t width = png_get_image_width(png_, info_);
    const int64_t height = png_get_image_height(png_, info_);
    check_image_size(width, height, name_);
    if (png_get_rowbytes(png_, info_) * height / kMaxDeflateRatio > unread_.size()) {
      fail_damaged_image(name_, "it is too short for its size");
    }
    return {width, height};
  }

  [[noreturn]] static void stop(png_structp png, const char* message) {
    auto& self = *static_cast<PngDecoder*>(png_get_error_ptr(png));
    std::string_view(message).copy(self.message_.data(), self.message_.size() - 1);
    std::longjmp(self.escape_, 1);
  }

  static void read(png_structp png, png_bytep to, size_t count) {
    std::span<const std::byte>& unread = static_cast<PngDecoder*>(png_get_io_ptr(png))->unread_;
    if (count > unread.size()) stop(png, "it ends early");
    std::memcpy(to, unread.data(), count);
    unread = unread.subspan(count);
  }

  template <class Calls>
  void call(const Calls& calls) {
    if (!call_or_escape(escape_, calls)) fail_damaged_image(name_, message_.data());
  }

  std::span<const std::byte> unread_;
  const std::string& name_;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  std::array<char, 200> message_{};
  std::jmp_buf escape_{};
};

}  // namespace

StoredImage decode_png(const Bytes& bytes, const std::string& name) { return PngDecoder(bytes, name).decode(); }

LevelImage decode_level_png(const Bytes& bytes, const std::string& name) {
  return PngDecoder(bytes, name).decode_levels();
}

}  // namespace tenon
