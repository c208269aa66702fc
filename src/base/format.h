#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace tenon {

// Out of line, so that fmt's implementation is compiled once.
std::string format_packed(fmt::string_view text, fmt::format_args arguments);

/// An object, since a function would be ambiguous with the std::format that a call's arguments bring in from g++ 13.
inline constexpr struct Formatter {
  template <class... Args>
  std::string operator()(fmt::format_string<Args...> text, Args&&... arguments) const {
    return format_packed(text, fmt::make_format_args(arguments...));
  }
} format;

/// `show(item)` for each item, with `separator` between.
template <class Range, class Show>
std::string join(const Range& items, std::string_view separator, Show show) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += show(item);
    first = false;
  }
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  return join(items, separator, [](const auto& item) { return tenon::format("{}", item); });
}

/// A user's text made safe for a terminal: control characters and invalid UTF-8 become \xNN.
std::string printable(std::string_view text);
/// `printable` in single quotes, cut short if it is very long. For names in messages.
std::string quote(std::string_view text);
/// Such as "51.2 MB".
std::string format_bytes(double bytes);

}  // namespace tenon
