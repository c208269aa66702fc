// The stream of frames that FFmpeg sends, and its log.
#include <algorithm>

#include "harness.h"
#include "media/ffmpeg_log.h"
#include "media/nut.h"

namespace tenon::fuzz {

void test_one(const Bytes& input) {
  std::span<const std::byte> unread = input.span();
  const auto source = [&](std::span<std::byte> bytes) {
    const size_t length = std::min(bytes.size(), unread.size());
    std::copy_n(unread.begin(), length, bytes.begin());
    unread = unread.subspan(length);
    return length;
  };
  NutReader reader(source, "video");
  accepts([&] {
    for (std::vector<uint8_t> pixels; reader.read(pixels);) TENON_ASSERT(!pixels.empty() && pixels.size() % 3 == 0);
  });
  FfmpegLog log;
  log.add(input.text());
  if (const auto size = log.size_of_frame(1, 6)) TENON_ASSERT(size->width * size->height == 6);
  TENON_ASSERT(log.look().transfer.find_first_of(",:'") == std::string::npos);
}

}  // namespace tenon::fuzz
