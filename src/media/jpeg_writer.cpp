#include "media/jpeg_writer.h"

// jpeglib.h needs FILE and size_t declared first.
#include <cstdio>
// clang-format off
#include <jpeglib.h>
// clang-format on

#include <cstdlib>

#include "base/error.h"
#include "base/file.h"
#include "media/drawn_mark.h"
#include "media/image_formats.h"

namespace tenon {
namespace {

constexpr int kQuality = 92;
constexpr size_t kEndMarkBytes = 2;

struct JpegEncoder {
  jpeg_compress_struct info{};
  jpeg_error_mgr errors{};
  std::jmp_buf escape{};
  unsigned char* bytes = nullptr;
  unsigned long size = 0;

  JpegEncoder() {
    info.err = jpeg_std_error(&errors);
    info.client_data = this;
    errors.error_exit = [](j_common_ptr common) {
      std::longjmp(static_cast<JpegEncoder*>(common->client_data)->escape, 1);
    };
  }
  JpegEncoder(const JpegEncoder&) = delete;
  JpegEncoder& operator=(const JpegEncoder&) = delete;
  ~JpegEncoder() {
    // Only ending the destination makes `bytes` name the buffer that it has grown to.
    if (info.dest != nullptr) info.dest->term_destination(&info);
    jpeg_destroy_compress(&info);
    std::free(bytes);
  }

  void encode(const Image& image) {
    jpeg_create_compress(&info);
    jpeg_mem_dest(&info, &bytes, &size);
    info.image_width = image.width, info.image_height = image.height;
    info.input_components = 3, info.in_color_space = JCS_RGB;
    jpeg_set_defaults(&info);
    jpeg_set_quality(&info, kQuality, TRUE);
    // Colour at full resolution keeps thin lines and letters sharp.
    info.comp_info[0].h_samp_factor = info.comp_info[0].v_samp_factor = 1;
    jpeg_start_compress(&info, TRUE);
    while (info.next_scanline < info.image_height) {
      auto* row = const_cast<uint8_t*>(&image.pixels[size_t{3} * info.next_scanline * image.width]);
      jpeg_write_scanlines(&info, &row, 1);
    }
    jpeg_finish_compress(&info);
  }
};

}  // namespace

void write_jpeg(const std::string& path, const Image& image) {
  JpegEncoder encoder;
  if (!call_or_escape(encoder.escape, [&] { encoder.encode(image); })) {
    fail(ErrorCode::kUnsupported, "cannot write {}: {}x{} is too large for a JPEG", quote(path), image.width,
         image.height);
  }
  AtomicFile file(path);
  file.write(std::as_bytes(std::span(encoder.bytes, encoder.size - kEndMarkBytes)));
  file.write(drawn_jpeg_ending());
  file.commit(false);
}

}  // namespace tenon
