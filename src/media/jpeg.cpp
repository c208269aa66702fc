// jpeglib.h needs FILE and size_t declared first.
#include <cstdio>
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "base/error.h"
#include "media/image_formats.h"
#include "media/jpeg_scan.h"

namespace tenon {
namespace {

/// Encoders write about ten. Each is a pass over the whole image, so a small file with thousands takes hours.
constexpr int kMaxScans = 100;
/// Cameras leave a few stray bytes after a scan.
constexpr int kMostStrayBytes = 64;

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
    file_ = bytes.text();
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
    JpegScan scan = {.units = ceil_div(int64_t{info_.image_width}, int64_t{DCTSIZE} * parts[0].h_samp_factor) *
                              ceil_div(int64_t{info_.image_height}, int64_t{DCTSIZE} * parts[0].v_samp_factor),
                     .units_between_restarts = info_.restart_interval,
                     .data = file_.substr(file_.size() - info_.src->bytes_in_buffer)};
    for (const jpeg_component_info* part : std::span(info_.cur_comp_info, 3)) {
      if (part->dc_tbl_no >= NUM_HUFF_TBLS || part->ac_tbl_no >= NUM_HUFF_TBLS) return std::nullopt;
      const JHUFF_TBL *dc = info_.dc_huff_tbl_ptrs[part->dc_tbl_no], *ac = info_.ac_huff_tbl_ptrs[part->ac_tbl_no];
      if (dc == nullptr || ac == nullptr) return std::nullopt;
      scan.components.push_back({part->h_samp_factor * part->v_samp_factor,
                                 {std::span(dc->bits).subspan<1>(), dc->huffval},
                                 {std::span(ac->bits).subspan<1>(), ac->huffval}});
    }
    if (lacks_end_mark_ || !is_exactly_whole(scan)) return std::nullopt;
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
    if (lacks_end_mark_ && !has_every_scan()) fail_damaged_image(name_, "it ends early");
    call([&] { jpeg_finish_decompress(&info_); });
    return stored;
  }

 private:
  static JpegDecoder& of(j_common_ptr info) { return *static_cast<JpegDecoder*>(info->client_data); }

  [[noreturn]] static void stop(j_common_ptr info) { std::longjmp(of(info).escape_, 1); }

  /// libjpeg only warns of these, and makes up the rest of the image.
  static void stop_if_pixels_are_lost(j_common_ptr info, int level) {
    if (level >= 0) return;
    JpegDecoder& self = of(info);
    const int code = info->err->msg_code;
    // libjpeg goes on as if the end mark came, and a Huffman scan that needed more then hits that marker.
    self.lacks_end_mark_ |= code == JWRN_JPEG_EOF;
    if ((code == JWRN_JPEG_EOF && self.info_.arith_code != 0) || code == JWRN_HIT_MARKER ||
        code == JWRN_HUFF_BAD_CODE || code == JWRN_ARITH_BAD_CODE || code == JWRN_MUST_RESYNC ||
        code == JWRN_BOGUS_PROGRESSION ||
        (code == JWRN_EXTRANEOUS_DATA && !self.is_padding(info->err->msg_parm.i[0]))) {
      stop(info);
    }
  }

  /// Whether the bytes that libjpeg has just passed over are harmless. Damage in a scan either uses up its data too
  /// soon or leaves some over.
  bool is_padding(int count) const {
    if (info_.input_scan_number == 0) return true;
    if (lacks_end_mark_) return false;
    if (count <= kMostStrayBytes) return true;
    const std::string_view before = file_.substr(0, file_.size() - info_.src->bytes_in_buffer);
    const size_t filled = before.size() - before.find_last_not_of(before.back()) - 1;
    // A filling that reaches back into the scan has taken the place of its end.
    return std::abs(static_cast<int64_t>(filled) - count) <= kMostStrayBytes / 2;
  }

  /// A file of several scans that is cut between two of them draws no other warning.
  bool has_every_scan() const {
    for (int part = 0; part < info_.num_components; ++part) {
      if (info_.comp_info[part].quant_table == nullptr) return false;
      if (info_.progressive_mode != 0 && std::ranges::count(info_.coef_bits[part], 0) != DCTSIZE2) return false;
    }
    return true;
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
  std::string_view file_;
  bool lacks_end_mark_ = false;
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
