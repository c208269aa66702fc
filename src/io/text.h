// Reading text that people saved or typed.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tenon {

constexpr size_t kMaxTextFileBytes = size_t{16} << 20;

/// A UTF-8 file, without any byte order mark. Throws if it is in another encoding or larger than `most_bytes`. `what`
/// names its role in messages.
std::string read_text_or_blank(const std::string& path, std::string_view what, size_t most_bytes = kMaxTextFileBytes);
/// The same, but a blank file is refused too.
std::string read_text_file(const std::string& path, std::string_view what);

bool is_utf8(std::string_view text);
/// The offset of each UTF-8 character, and then the text's size. A byte that is part of none counts as one.
std::vector<size_t> character_boundaries(std::string_view text);
bool is_lfs_pointer(std::string_view content);
/// Throws kInvalidFile if it is one. `name` is the file's.
void refuse_lfs_pointer(std::string_view content, const std::string& name);

/// Without the spaces, no-break spaces, byte order marks and line ends around it.
std::string_view trim(std::string_view text);
/// The trimmed parts between any of the `separators`, empty ones too.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
/// Trimmed, and in their places, so that they can be counted.
std::vector<std::string_view> lines_of(std::string_view text);
/// Of ASCII's letters alone.
std::string lower_case(std::string_view text);

/// The place of `text` among `names`, which are in lower case. Throws kInvalidArgument, listing them as `what`.
size_t place_of_choice(std::string_view what, std::string_view text, std::span<const std::string_view> names);

/// The value that has that place.
template <class Enum>
Enum choice_named(std::string_view what, std::string_view text, std::span<const std::string_view> names) {
  return static_cast<Enum>(place_of_choice(what, text, names));
}

/// These take the whole text or nothing.
std::optional<int64_t> parse_integer(std::string_view text);
/// A finite number, or a fraction such as "1/255".
std::optional<double> parse_number(std::string_view text);

}  // namespace tenon
