#include "io/text.h"

#include <utf8.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/file.h"

namespace tenon {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

template <class T>
std::optional<T> parse_whole(std::string_view text) {
  text = trim(text);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace

std::string read_text_or_blank(const std::string& path, std::string_view what, size_t most_bytes) {
  const Bytes bytes = map_file(path, what);
  if (bytes.size() > most_bytes) {
    fail(ErrorCode::kUnsupported, "the {} {} has {}, and the limit is {}. Check that it is the right file.", what,
         quote(path), format_bytes(static_cast<double>(bytes.size())), format_bytes(static_cast<double>(most_bytes)));
  }
  std::string text(bytes.text().substr(bytes.text().starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
  // UTF-16 with no byte order mark is valid UTF-8 but for its zeros.
  const auto fault = std::find(text.begin(), utf8::find_invalid(text.begin(), text.end()), '\0');
  if (fault != text.end()) {
    fail(ErrorCode::kInvalidFile,
         "the {} {} is not UTF-8 text: line {} has the byte 0x{:02X}. Save it as UTF-8 (in Excel, \"CSV UTF-8\"), or "
         "convert it with `iconv -f ITS_ENCODING -t UTF-8`.",
         what, quote(path), std::count(text.begin(), fault, '\n') + 1, static_cast<uint8_t>(*fault));
  }
  refuse_lfs_pointer(text, path);
  return text;
}

std::string read_text_file(const std::string& path, std::string_view what) {
  std::string text = read_text_or_blank(path, what);
  if (trim(text).empty())
    fail(ErrorCode::kInvalidFile, "the {} {} is empty. Download or save it again.", what, quote(path));
  return text;
}

bool is_utf8(std::string_view text) { return utf8::is_valid(text.begin(), text.end()); }

std::vector<size_t> character_boundaries(std::string_view text) {
  std::vector<size_t> offsets = {0};
  const char *at = text.data(), *const end = at + text.size();
  while (at != end) {
    for (const char* const invalid = utf8::find_invalid(at, end); at != invalid; offsets.push_back(at - text.data()))
      utf8::unchecked::next(at);
    if (at != end) offsets.push_back(++at - text.data());
  }
  return offsets;
}

bool is_lfs_pointer(std::string_view content) { return content.starts_with("version https://git-lfs."); }

void refuse_lfs_pointer(std::string_view content, const std::string& name) {
  if (is_lfs_pointer(content))
    fail(ErrorCode::kInvalidFile, "{} is a Git LFS pointer, not the file itself. Run `git lfs pull`.", quote(name));
}

std::string_view trim(std::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\r", "\n", "\u00A0", "\uFEFF"}) {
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

std::vector<std::string_view> lines_of(std::string_view text) {
  return split(text, text.find('\n') == std::string_view::npos ? "\r" : "\n");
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
