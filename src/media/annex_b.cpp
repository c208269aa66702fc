#include "media/annex_b.h"

#include <algorithm>
#include <array>
#include <optional>

namespace tenon {
namespace {

using Unread = std::span<const uint8_t>;

constexpr std::array<uint8_t, 4> kStartCode = {0, 0, 0, 1};

std::optional<size_t> take_number(Unread& unread, size_t bytes) {
  if (unread.size() < bytes) return std::nullopt;
  size_t value = 0;
  for (const uint8_t byte : unread.first(bytes)) value = value << 8 | byte;
  unread = unread.subspan(bytes);
  return value;
}

bool move_unit(Unread& unread, size_t length_bytes, std::vector<uint8_t>& to) {
  const std::optional<size_t> length = take_number(unread, length_bytes);
  if (!length || *length > unread.size()) return false;
  if (*length > 0) to.insert(to.end(), kStartCode.begin(), kStartCode.end());
  to.insert(to.end(), unread.begin(), unread.begin() + static_cast<ptrdiff_t>(*length));
  unread = unread.subspan(*length);
  return true;
}

/// A count, of which `mask` picks the bits, and that many units.
bool move_units(Unread& unread, size_t count_bytes, size_t mask, std::vector<uint8_t>& to) {
  const std::optional<size_t> count = take_number(unread, count_bytes);
  for (size_t i = 0; count && i < (*count & mask); ++i)
    if (!move_unit(unread, 2, to)) return false;
  return count.has_value();
}

/// All that follows the first one.
Unread after_start_code(Unread bytes) {
  constexpr std::string_view kStart("\0\0\1", 3);
  const size_t at = std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()).find(kStart);
  return at == std::string_view::npos ? Unread() : bytes.subspan(at + kStart.size());
}

}  // namespace

bool AnnexB::configure(VideoCodec codec, std::string_view data) {
  Unread unread(reinterpret_cast<const uint8_t*>(data.data()), data.size());
  are_sets_new_ = true;
  parameter_sets_.clear();
  if (unread.size() < 3 || (unread[0] == 0 && unread[1] == 0 && unread[2] <= 1)) {
    parameter_sets_.assign(unread.begin(), unread.end());
    return true;
  }
  // The records of ISO/IEC 14496-15.
  const size_t length_at = codec == VideoCodec::kH264 ? 4 : 21;
  if (unread.size() <= length_at) return false;
  length_bytes_ = (unread[length_at] & 3) + 1;
  unread = unread.subspan(length_at + 1);
  if (codec == VideoCodec::kH264)
    return move_units(unread, 1, 31, parameter_sets_) && move_units(unread, 1, 255, parameter_sets_);
  const std::optional<size_t> kinds = take_number(unread, 1);
  for (size_t kind = 0; kinds && kind < *kinds; ++kind)
    if (!take_number(unread, 1) || !move_units(unread, 2, 65'535, parameter_sets_)) return false;
  return kinds.has_value();
}

bool AnnexB::convert(std::vector<uint8_t>& packet) {
  converted_.clear();
  if (are_sets_new_) converted_ = parameter_sets_;
  are_sets_new_ = false;
  Unread unread = packet;
  bool is_whole = true;
  if (length_bytes_ == 0) converted_.insert(converted_.end(), packet.begin(), packet.end());
  while (length_bytes_ > 0 && is_whole && !unread.empty()) is_whole = move_unit(unread, length_bytes_, converted_);
  packet.swap(converted_);
  return is_whole;
}

bool has_h264_idr(std::span<const uint8_t> packet) {
  constexpr int kIdrSlice = 5;
  for (Unread unit = after_start_code(packet); !unit.empty(); unit = after_start_code(unit))
    if ((unit[0] & 31) == kIdrSlice) return true;
  return false;
}

VideoCodec codec_announced_by(std::span<const uint8_t> packet, VideoCodec present) {
  for (Unread unit = after_start_code(packet); unit.size() > 4; unit = after_start_code(unit)) {
    // A VPS, whose third and fourth bytes after the header are all ones. To H.264 its type is one that is not in use.
    if (present != VideoCodec::kHevc && unit[0] == 0x40 && unit[1] == 1 && unit[4] == 0xFF) return VideoCodec::kHevc;
    // An SPS of the profile Baseline, Main, High or High 10. To HEVC it would be in a layer from 32 on.
    const bool has_profile = unit[1] == 66 || unit[1] == 77 || unit[1] == 100 || unit[1] == 110;
    if (present != VideoCodec::kH264 && (unit[0] & 0x9F) == 7 && has_profile) return VideoCodec::kH264;
  }
  return present;
}

}  // namespace tenon
