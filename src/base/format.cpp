#define FMT_HEADER_ONLY
#include "base/format.h"

#include <fmt/format.h>

namespace tenon {
namespace {

/// The length of the printable UTF-8 character that starts `text`, or 0.
size_t printable_length(std::string_view text) {
  const auto byte = [&](size_t i) { return static_cast<unsigned char>(text[i]); };
  const unsigned lead = byte(0);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7F ? 1 : 0;
  const size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC0 || lead > 0xF4 || text.size() < length) return 0;
  unsigned point = lead & (0xFFU >> (length + 1));
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xC0) != 0x80) return 0;
    point = point << 6 | (byte(i) & 0x3F);
  }
  const unsigned lowest = length == 2 ? 0xA0 : length == 3 ? 0x800 : 0x10000;  // 0x80 to 0x9F are controls.
  const bool surrogate = point >= 0xD800 && point < 0xE000;
  return point >= lowest && point <= 0x10FFFF && !surrogate ? length : 0;
}

}  // namespace

std::string format_packed(fmt::string_view text, fmt::format_args arguments) { return fmt::vformat(text, arguments); }

std::string printable(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const size_t length = printable_length(text);
    if (length == 0) safe += tenon::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    safe += text.substr(0, length);
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return safe;
}

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 400;
  return "'" + printable(text.substr(0, kLongest)) + (text.size() > kLongest ? "...'" : "'");
}

std::string format_bytes(double bytes) {
  if (bytes < 1000) return tenon::format("{:.0f} bytes", bytes);
  for (const char* unit : {"kB", "MB", "GB"}) {
    bytes /= 1000;
    if (bytes < 1000) return tenon::format("{:.1f} {}", bytes, unit);
  }
  return tenon::format("{:.1f} TB", bytes / 1000);
}

}  // namespace tenon
