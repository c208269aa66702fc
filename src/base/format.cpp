#define FMT_HEADER_ONLY
#include "base/format.h"

#include <fmt/format.h>
#include <utf8.h>

#include "base/address.h"

namespace tenon {
namespace {

/// The length of the printable UTF-8 character that starts `text`, or 0.
size_t printable_length(std::string_view text) {
  constexpr size_t kLongestCharacter = 4;
  const char *start = text.data(), *end = start;
  if (utf8::find_invalid(start, start + std::min(text.size(), kLongestCharacter)) == start) return 0;
  const uint32_t point = utf8::unchecked::next(end);
  const bool is_control = point < 0x20 || (point >= 0x7F && point < 0xA0);
  return is_control ? 0 : end - start;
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
  // A camera's address may be given in any wrong place, and every message about it comes through here.
  const std::string shown = with_address_cut(text);
  return "'" + printable(shown.substr(0, kLongest)) + (shown.size() > kLongest ? "...'" : "'");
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
