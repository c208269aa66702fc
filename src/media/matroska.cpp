#include "media/matroska.h"

#include <cmath>

namespace tenon {
namespace {

// The ids of RFC 9559.
constexpr std::string_view kEbml = "\x1A\x45\xDF\xA3", kDocType = "\x42\x82", kSegment = "\x18\x53\x80\x67",
                           kSegmentInfo = "\x15\x49\xA9\x66", kTimestampScale = "\x2A\xD7\xB1",
                           kTracks = "\x16\x54\xAE\x6B", kTrackEntry = "\xAE", kTrackNumber = "\xD7",
                           kTrackType = "\x83", kCodecId = "\x86", kDefaultDuration = "\x23\xE3\x83",
                           kVideoTrack = "\xE0", kPixelWidth = "\xB0", kPixelHeight = "\xBA", kFourCc = "\x2E\xB5\x24",
                           kCluster = "\x1F\x43\xB6\x75", kTimestamp = "\xE7", kSimpleBlock = "\xA3";
constexpr uint64_t kEightByteSize = uint64_t{1} << 56, kUnknownSize = kEightByteSize - 1;

std::string eight_bytes(uint64_t value) {
  std::string bytes;
  for (int shift = 56; shift >= 0; shift -= 8) bytes += static_cast<char>(value >> shift);
  return bytes;
}

/// `later_bytes` more of its content follow.
std::string ebml_element(std::string_view id, const std::string& content, uint64_t later_bytes = 0) {
  return std::string(id) + eight_bytes(kEightByteSize + content.size() + later_bytes) + content;
}

std::string ebml_number(std::string_view id, uint64_t value) { return ebml_element(id, eight_bytes(value)); }

}  // namespace

std::string matroska_header(int width, int height, double frame_rate) {
  const std::string video =
      ebml_number(kPixelWidth, width) + ebml_number(kPixelHeight, height) + ebml_element(kFourCc, "RGB\x18");
  const std::string track =
      ebml_number(kTrackNumber, 1) + ebml_number(kTrackType, 1) + ebml_element(kCodecId, "V_UNCOMPRESSED") +
      ebml_number(kDefaultDuration, std::llround(1e9 / frame_rate)) + ebml_element(kVideoTrack, video);
  return ebml_element(kEbml, ebml_element(kDocType, "matroska")) + ebml_element(kSegment, "", kUnknownSize) +
         ebml_element(kSegmentInfo, ebml_number(kTimestampScale, 1000)) +
         ebml_element(kTracks, ebml_element(kTrackEntry, track));
}

std::string matroska_frame_header(uint64_t time_microseconds, size_t pixel_bytes) {
  // The first track, no later than its cluster, and a key frame.
  const std::string block = ebml_element(kSimpleBlock, std::string("\x81\0\0\x80", 4), pixel_bytes);
  return ebml_element(kCluster, ebml_number(kTimestamp, time_microseconds) + block, pixel_bytes);
}

}  // namespace tenon
