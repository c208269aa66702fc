// The stream of frames that FFmpeg sends, decoded or not, and its log.
#include <algorithm>

#include "harness.h"
#include "media/annex_b.h"
#include "media/display_matrix.h"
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
  unread = input.span();
  NutReader coded(source, "video", NutReader::Content::kCoded);
  accepts([&] {
    for (std::vector<uint8_t> packet; coded.read(packet);) coded.take_codec_data();
  });
  for (const VideoCodec codec : {VideoCodec::kH264, VideoCodec::kHevc}) {
    AnnexB annex_b;
    annex_b.configure(codec, input.text());
    const std::string_view rest = input.text().substr(input.size() / 2);
    std::vector<uint8_t> packet(rest.begin(), rest.end());
    annex_b.convert(packet);
    codec_announced_by(packet, codec);
    has_h264_idr(packet);
  }
  if (const auto turn = turn_in_mp4(input.text()))
    TENON_ASSERT(std::abs(turn->xx * turn->yy - turn->xy * turn->yx) == 1);
  FfmpegLog log;
  log.add(input.text());
  if (const auto size = log.size_of_frame(1, 6)) TENON_ASSERT(size->width * size->height == 6);
  TENON_ASSERT(log.look().transfer.find_first_of(",:'") == std::string::npos);
  if (log.stream()) TENON_ASSERT(log.stream()->look.pixel_aspect.find_first_of(",:'") == std::string::npos);
}

}  // namespace tenon::fuzz
