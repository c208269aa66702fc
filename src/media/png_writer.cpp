#include <png.h>

#include "base/error.h"
#include "base/file.h"
#include "media/drawn_mark.h"
#include "media/level_image.h"

namespace tenon {

void write_level_png(const std::string& path, const LevelImage& image, int bits, bool can_be_redrawn) {
  png_image header = {.version = PNG_IMAGE_VERSION,
                      .width = static_cast<png_uint_32>(image.width),
                      .height = static_cast<png_uint_32>(image.height),
                      .format = bits == 8 ? png_uint_32{PNG_FORMAT_GRAY} : png_uint_32{PNG_FORMAT_LINEAR_Y},
                      .flags = PNG_IMAGE_FLAG_FAST};
  const std::vector<uint8_t> narrow(image.levels.begin(), bits == 8 ? image.levels.end() : image.levels.begin());
  const void* const levels = bits == 8 ? static_cast<const void*>(narrow.data()) : image.levels.data();
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(header);
  std::string content(size, '\0');
  if (png_image_write_to_memory(&header, content.data(), &size, 0, levels, 0, nullptr) == 0)
    fail(ErrorCode::kIo, "cannot write {}: {}", quote(path), printable(header.message));
  content.resize(size);
  constexpr size_t kEndChunkBytes = 12;
  if (can_be_redrawn) content.replace(size - kEndChunkBytes, kEndChunkBytes, drawn_png_ending());
  AtomicFile file(path);
  file.write(content);
  file.commit(/*durable=*/false);
}

}  // namespace tenon
