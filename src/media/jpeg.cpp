// jpeglib.h needs FILE and size_t declared first.
#include <cstdio>
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <array>

#include "base/error.h"
#include "media/image_formats.h"

namespace tenon {
namespace {

/// Encoders write about ten. Each is a pass over the whole image, so a small file with thousands takes hours.
constexpr int kMaxScans = 100;

class JpegDecoder {
 public:
  explicit JpegDecoder(const std::string& name) : name_(name) {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = stop;
    errors_.emit_message = stop_if_pixels_are_lost;
    progress_.progress_monitor = limit_scans;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&info_); }

  void read_header(const Bytes& bytes) {
    call([&] {
      jpeg_create_decompress(&info_);
      info_.progress = &progress_;
      jpeg_mem_src(&info_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
      jpeg_save_markers(&info_, JPEG_APP0 + 1, 0xFFFF);
      jpeg_read_header(&info_, TRUE);
    });
    check_image_size(info_.image_width, info_.image_height, name_);
  }

  std::optional<Image> plain_size() const {
    if (info_.progressive_mode != 0 || info_.arith_code != 0 || info_.jpeg_color_space != JCS_YCbCr ||
        info_.comps_in_scan != 3 || orientation() != 1) {
      return std::nullopt;
    }
    const jpeg_component_info* parts = info_.comp_info;
    const auto is_single = [](const jpeg_component_info& part) { return part.h_samp_factor * part.v_samp_factor == 1; };
    if (parts[0].h_samp_factor > 2 || parts[0].v_samp_factor > parts[0].h_samp_factor || !is_single(parts[1]) ||
        !is_single(parts[2])) {
      return std::nullopt;
    }
    return Image{static_cast<int>(info_.image_width), static_cast<int>(info_.image_height)};
  }

  StoredImage decode(std::vector<uint8_t> storage) {
    const bool cmyk = info_.jpeg_color_space == JCS_CMYK || info_.jpeg_color_space == JCS_YCCK;
    info_.out_color_space = cmyk ? JCS_CMYK : JCS_RGB;
    call([&] { jpeg_start_decompress(&info_); });

    StoredImage stored{
        {static_cast<int>(info_.output_width), static_cast<int>(info_.output_height), std::move(storage)},
        orientation()};
    std::vector<uint8_t>& pixels = stored.image.pixels;
    std::vector<uint8_t> row(size_t{info_.output_width} * info_.output_components);
    // Only reserved, so that a header which promises more than the file holds touches no memory.
    pixels.reserve(size_t{3} * info_.output_width * info_.output_height);
    while (info_.output_scanline < info_.output_height) {
      JSAMPROW start = row.data();
      call([&] { jpeg_read_scanlines(&info_, &start, 1); });
      if (cmyk) {
        append_inverted_cmyk(row, pixels);
      } else {
        pixels.insert(pixels.end(), row.begin(), row.end());
      }
    }
    call([&] { jpeg_finish_decompress(&info_); });
    return stored;
  }

 private:
  static JpegDecoder& of(j_common_ptr info) { return *static_cast<JpegDecoder*>(info->client_data); }

  [[noreturn]] static void stop(j_common_ptr info) { std::longjmp(of(info).escape_, 1); }

  /// libjpeg only warns of these, and fills the rest of the image with grey.
  static void stop_if_pixels_are_lost(j_common_ptr info, int level) {
    const int code = info->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
                      code == JWRN_ARITH_BAD_CODE || code == JWRN_MUST_RESYNC || code == JWRN_BOGUS_PROGRESSION)) {
      stop(info);
    }
  }

  static void limit_scans(j_common_ptr info) {
    if (of(info).info_.input_scan_number > kMaxScans) stop(info);
  }

  /// Adobe's programs set the custom that JPEG stores 255 for no ink.
  static void append_inverted_cmyk(const std::vector<uint8_t>& row, std::vector<uint8_t>& pixels) {
    for (size_t at = 0; at < row.size(); at += 4) {
      for (int channel = 0; channel < 3; ++channel) pixels.push_back((row[at + channel] * row[at + 3] + 127) / 255);
    }
  }

  template <class Calls>
  void call(const Calls& calls) {
    if (!call_or_escape(escape_, calls)) report();
  }

  [[noreturn]] void report() {
    if (errors_.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
    if (info_.input_scan_number > kMaxScans || errors_.msg_code == JERR_BAD_PRECISION ||
        errors_.msg_code == JERR_SOF_UNSUPPORTED) {
      fail(
          ErrorCode::kUnsupported,
          "the image {} is a lossless or 12-bit JPEG, or has more than {} scans. Save it as an ordinary JPEG or a PNG.",
          quote(name_), kMaxScans);
    }
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), message.data());
    fail_damaged_image(name_, message.data());
  }

  int orientation() const {
    constexpr std::string_view kExif("Exif\0\0", 6);
    for (const auto* marker = info_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view content(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (content.starts_with(kExif)) return exif_orientation(content.substr(kExif.size()));
    }
    return 1;
  }

  const std::string& name_;
  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
};

}  // namespace

StoredImage decode_jpeg(const Bytes& bytes, const std::string& name, std::vector<uint8_t> storage) {
  JpegDecoder decoder(name);
  decoder.read_header(bytes);
  return decoder.decode(std::move(storage));
}

std::optional<Image> measure_plain_jpeg(const Bytes& bytes, const std::string& name) {
  if (!bytes.text().starts_with("\xFF\xD8") || !bytes.text().ends_with("\xFF\xD9")) return std::nullopt;
  JpegDecoder decoder(name);
  decoder.read_header(bytes);
  return decoder.plain_size();
}

}  // namespace tenon
