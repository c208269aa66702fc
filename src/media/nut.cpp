#include "media/nut.h"

#include <algorithm>

#include "base/error.h"
#include "io/text.h"
#include "media/image_formats.h"

namespace tenon {
namespace {

constexpr std::string_view kFileMark("nut/multimedia container\0", 25);
constexpr uint8_t kPacketByte = 'N';
// The second byte of a packet's start code tells its kind.
constexpr char kMainHeader = 'M', kStreamHeader = 'S', kSyncPoint = 'K', kInfo = 'I';
constexpr uint64_t kLongestUncheckedPacket = 4096, kLongestShortenedFrame = 4096, kLongestText = 1 << 20;
constexpr uint64_t kLongestCodedFrame = uint64_t{256} << 20;
constexpr uint64_t kIsKey = 1, kHasSideData = 256, kHasTime = 8, kHasStream = 16, kHasSize = 32, kHasChecksum = 64,
                   kHasReserved = 128, kHasPrefix = 1024, kHasMatchTime = 2048, kHasFlags = 4096, kInvalid = 8192;

struct Ended : std::exception {};

/// From an info packet, where the name is followed by a type, a length and such as "25/1".
std::optional<double> frame_rate_in(std::string_view packet) {
  constexpr std::string_view kName = "r_frame_rate";
  const size_t at = packet.find(kName);
  if (at == std::string_view::npos || at + kName.size() + 2 > packet.size()) return std::nullopt;
  packet.remove_prefix(at + kName.size());
  return parse_number(packet.substr(2, static_cast<uint8_t>(packet[1])));
}

}  // namespace

void NutReader::require(bool condition) const {
  if (condition) return;
  fail(ErrorCode::kInvalidFile, "FFmpeg sent something other than frames for {}. Try another release of it.",
       quote(name_));
}

void NutReader::fill(std::span<std::byte> bytes) {
  position_ += bytes.size();
  while (!bytes.empty()) {
    size_t length = 0;
    if (unread_.empty() && bytes.size() >= buffer_.size()) {
      length = source_(bytes);
    } else {
      if (unread_.empty()) unread_ = std::span(buffer_).first(source_(buffer_));
      length = std::min(bytes.size(), unread_.size());
      std::copy_n(unread_.begin(), length, bytes.begin());
      unread_ = unread_.subspan(length);
    }
    if (length == 0) throw Ended();
    bytes = bytes.subspan(length);
  }
}

uint8_t NutReader::byte() {
  std::byte value{};
  fill({&value, 1});
  return static_cast<uint8_t>(value);
}

uint64_t NutReader::number() {
  for (uint64_t value = 0;;) {
    const uint8_t next = byte();
    value = value << 7 | (next & 127);
    if (next < 128) return value;
  }
}

/// In two's complement, so that sums wrap.
uint64_t NutReader::signed_number() {
  const uint64_t coded = number() + 1;
  return coded % 2 == 1 ? 0 - coded / 2 : coded / 2;
}

std::string NutReader::text(uint64_t length) {
  require(length <= kLongestText);
  std::string content(length, '\0');
  fill(std::as_writable_bytes(std::span(content)));
  return content;
}

std::optional<double> NutReader::read(std::vector<uint8_t>& pixels) {
  try {
    if (position_ == 0) require(text(kFileMark.size()) == kFileMark);
    uint8_t first = byte();
    for (; first == kPacketByte; first = byte()) read_packet();
    require(!codes_.empty() && has_stream_);
    return read_frame(codes_[first], pixels);
  } catch (const Ended&) {
    return std::nullopt;
  }
}

void NutReader::read_packet() {
  const char kind = text(7).front();
  const uint64_t length = number();
  if (length > kLongestUncheckedPacket) text(4);
  const uint64_t start = position_;
  if (kind == kMainHeader) read_main_header();
  if (kind == kStreamHeader) read_stream_header();
  if (kind == kSyncPoint) time_ = number();
  if (kind == kInfo) frame_rate_ = frame_rate_in(text(std::min(length, kLongestText))).value_or(frame_rate_);
  require(position_ - start <= length);
  while (position_ - start < length) text(std::min(length - (position_ - start), kLongestText));
}

void NutReader::read_main_header() {
  if (number() > 3) number();  // The version, and then its minor part.
  require(number() == 1);      // Streams.
  number();                    // The distance between start codes.
  require(number() == 1);      // Units of time.
  const uint64_t numerator = number();
  const uint64_t denominator = number();
  require(denominator > 0);
  tick_seconds_ = static_cast<double>(numerator) / static_cast<double>(denominator);

  // The 256 codes come in groups, each of which keeps some fields of the one before.
  codes_.clear();
  for (Code group{.size_factor = 1}; codes_.size() < 256;) {
    group.flags = number();
    const uint64_t fields = number();
    if (fields > 0) group.time_step = signed_number();
    if (fields > 1) group.size_factor = number();
    if (fields > 2) number();  // The stream.
    group.size_rest = fields > 3 ? number() : 0;
    group.reserved = fields > 4 ? number() : 0;
    const uint64_t count = fields > 5 ? number() : group.size_factor - group.size_rest;
    if (fields > 6) number();
    if (fields > 7) group.prefix = number();
    for (uint64_t field = 8; field < fields; ++field) number();
    for (uint64_t i = 0; i < count && codes_.size() < 256; ++i, ++group.size_rest) {
      if (codes_.size() == kPacketByte) codes_.push_back({.flags = kInvalid});
      codes_.push_back(group);
    }
  }
  const uint64_t count = number();
  require(count < 128);
  prefixes_.assign(1, "");
  while (prefixes_.size() <= count) prefixes_.push_back(text(number()));
}

void NutReader::read_stream_header() {
  require(number() == 0 && number() == 0);  // The first stream, and video.
  require(text(number()) == "RGB\x18" || content_ == Content::kCoded);
  number();  // The unit of time.
  short_time_bits_ = number();
  require(short_time_bits_ < 48);
  for (int field = 0; field < 3; ++field) number();  // A distance, a delay and flags.
  codec_data_ = text(number());
  const auto width = static_cast<int64_t>(std::min<uint64_t>(number(), INT32_MAX));
  const auto height = static_cast<int64_t>(std::min<uint64_t>(number(), INT32_MAX));
  if (content_ == Content::kRawRgb) check_image_size(width, height, name_);
  has_stream_ = true;
}

/// A list of names and values, of which a negative number tells the type.
void NutReader::read_side_data() {
  constexpr int64_t kText = -1, kBytes = -2, kFirstWithNumber = -3;
  for (uint64_t left = number(); left > 0; --left) {
    const std::string name = text(number());
    const auto type = static_cast<int64_t>(signed_number());
    if (type == kBytes) text(number());
    if (type <= kFirstWithNumber) number();
    if (type != kText && type != kBytes) continue;
    std::string value = text(number());
    if (name == "lavf.concatdec.duration") length_seconds_ = parse_number(value).value_or(0) / 1e6;
    if (name == "Extradata") codec_data_ = std::move(value);
  }
}

double NutReader::read_frame(const Code& code, std::vector<uint8_t>& pixels) {
  require((code.flags & kInvalid) == 0);
  const uint64_t flags = code.flags ^ ((code.flags & kHasFlags) != 0 ? number() : 0);
  const auto field = [&](uint64_t flag, uint64_t fallback) { return (flags & flag) != 0 ? number() : fallback; };
  field(kHasStream, 0);
  if ((flags & kHasTime) != 0) {
    // A short time gives the low bits of the one nearest to the last.
    const uint64_t coded = number();
    const uint64_t mask = (uint64_t{1} << short_time_bits_) - 1;
    const uint64_t earliest = time_ - mask / 2;
    time_ = coded > mask ? coded - mask - 1 : earliest + ((coded - earliest) & mask);
  } else {
    time_ += code.time_step;
  }
  uint64_t size = field(kHasSize, 0) * code.size_factor + code.size_rest;
  field(kHasMatchTime, 0);
  const uint64_t prefix = field(kHasPrefix, code.prefix);
  for (uint64_t left = field(kHasReserved, code.reserved); left > 0; --left) number();
  if ((flags & kHasChecksum) != 0) text(4);

  is_key_ = (flags & kIsKey) != 0;
  require(prefix < prefixes_.size());
  const std::string& start = prefixes_[size > kLongestShortenedFrame ? 0 : prefix];
  if ((flags & kHasSideData) != 0) {
    const uint64_t before = position_;
    read_side_data();
    read_side_data();  // The metadata, in the same form.
    require(position_ - before <= size);
    size -= position_ - before;
  }
  // The header's size is only that of the first frame.
  require(content_ == Content::kCoded ? size <= kLongestCodedFrame
                                      : size > 0 && size % 3 == 0 && size <= uint64_t{3} * kMaxImagePixels);
  require(start.size() <= size);
  pixels.resize(size);
  std::ranges::copy(start, pixels.begin());
  fill(std::as_writable_bytes(std::span(pixels)).subspan(start.size()));
  return static_cast<double>(static_cast<int64_t>(time_)) * tick_seconds_;
}

}  // namespace tenon
