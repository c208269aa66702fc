#include "io/text.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/file.h"

namespace tenon {
namespace {

void append_utf8(std::string& text, uint32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int following = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xFF80 >> following | code >> (6 * following));
  for (int i = following - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) -> uint32_t {
    return static_cast<uint8_t>(bytes[big_endian ? at : at + 1]) << 8 |
           static_cast<uint8_t>(bytes[big_endian ? at + 1 : at]);
  };
  std::string text;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    uint32_t code = unit(at);
    if (code >> 10 == 0x36 && at + 3 < bytes.size() && unit(at + 2) >> 10 == 0x37) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    append_utf8(text, code >> 11 == 0x1B ? 0xFFFD : code);
  }
  return text;
}

std::string from_windows_1252(std::string_view bytes) {
  // It differs from Latin-1 only from 0x80 to 0x9F.
  constexpr std::u16string_view kHigh = u"€\uFFFD‚ƒ„…†‡ˆ‰Š‹Œ\uFFFDŽ\uFFFD\uFFFD‘’“”•–—˜™š›œ\uFFFDžŸ";
  static_assert(kHigh.size() == 32);
  std::string text;
  for (const char c : bytes) {
    const auto byte = static_cast<uint8_t>(c);
    append_utf8(text, byte >= 0x80 && byte < 0xA0 ? kHigh[byte - 0x80] : byte);
  }
  return text;
}

std::string to_utf8(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE")) return from_utf16(bytes.substr(2), false);
  if (bytes.starts_with("\xFE\xFF")) return from_utf16(bytes.substr(2), true);
  if (bytes.size() >= 2 && (bytes[0] == 0) != (bytes[1] == 0)) return from_utf16(bytes, bytes[0] == 0);
  while (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  return is_utf8(bytes) ? std::string(bytes) : from_windows_1252(bytes);
}

/// Text copied from a page or a chat may come inside Markdown's code fence.
std::string without_fence(std::string text) {
  const std::string_view fenced = trim(text);
  const size_t first_line_end = fenced.find('\n');
  if (!fenced.starts_with("```") || !fenced.ends_with("\n```")) return text;
  return std::string(fenced.substr(first_line_end, fenced.size() - 3 - first_line_end));
}

template <class T>
std::optional<T> parse_whole(std::string_view text) {
  text = trim(text);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace

std::string read_text_file(const std::string& path, std::string_view what) {
  const Bytes bytes = map_file(path, what);
  if (bytes.size() > kMaxTextFileBytes) {
    fail(ErrorCode::kUnsupported, "the {} {} has {}, and the limit is {}. Check that it is the right file.", what,
         quote(path), format_bytes(static_cast<double>(bytes.size())), format_bytes(kMaxTextFileBytes));
  }
  std::string text = without_fence(to_utf8(bytes.text()));
  if (text.ends_with('\x1A')) text.pop_back();  // The end-of-file mark of DOS.
  if (trim(text).empty()) {
    fail(ErrorCode::kInvalidFile, "the {} {} is empty. Download or save it again.", what, quote(path));
  }
  if (text.find('\0') != std::string::npos) {
    fail(ErrorCode::kInvalidFile, "the {} {} is not text. Save it as UTF-8.", what, quote(path));
  }
  refuse_lfs_pointer(text, path);
  return text;
}

bool is_utf8(std::string_view text) {
  int owed = 0;
  for (const char c : text) {
    const auto byte = static_cast<uint8_t>(c);
    if (((byte & 0xC0) == 0x80) != (owed > 0) || byte == 0xC0 || byte == 0xC1 || byte > 0xF4) return false;
    owed = owed > 0 ? owed - 1 : byte >= 0xF0 ? 3 : byte >= 0xE0 ? 2 : byte >= 0xC0 ? 1 : 0;
  }
  return owed == 0;
}

bool is_lfs_pointer(std::string_view content) { return content.starts_with("version https://git-lfs."); }

void refuse_lfs_pointer(std::string_view content, const std::string& name) {
  if (is_lfs_pointer(content))
    fail(ErrorCode::kInvalidFile, "{} is a Git LFS pointer, not the file itself. Run `git lfs pull`.", quote(name));
}

std::string_view trim(std::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\r", "\n", "\xC2\xA0"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  while (true) {
    const size_t end = text.find_first_of(separators);
    parts.push_back(trim(text.substr(0, end)));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + 1);
  }
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; });
  return lower;
}

size_t place_of_choice(std::string_view what, std::string_view text, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, lower_case(text));
  if (found == names.end())
    fail(ErrorCode::kInvalidArgument, "{} is one of {}, not {}", what, join(names, ", "), quote(text));
  return found - names.begin();
}

std::optional<int64_t> parse_integer(std::string_view text) { return parse_whole<int64_t>(text); }

std::optional<double> parse_number(std::string_view text) {
  const size_t slash = text.find('/');
  const std::optional<double> above = parse_whole<double>(text.substr(0, slash));
  const std::optional<double> below =
      slash == std::string_view::npos ? 1.0 : parse_whole<double>(text.substr(slash + 1));
  if (!above || !below || *below == 0 || !std::isfinite(*above / *below)) return std::nullopt;
  return *above / *below;
}

}  // namespace tenon
