#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tenon::cli {

/// A JSON value to print. Keys keep the order they were given in.
class Json {
 public:
  using Members = std::vector<std::pair<std::string, Json>>;

  /// null.
  Json() = default;
  Json(std::string_view text);
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  Json(bool value) : text_(value ? "true" : "false") {}
  Json(std::integral auto value) : text_(std::to_string(value)) {}
  /// null unless it is finite.
  Json(double value);
  /// null if there is none.
  template <class T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}

  /// null for empty text.
  static Json or_null(std::string_view text) { return text.empty() ? Json() : Json(text); }

  static Json object(const Members& members);
  /// `make(item)` for each item.
  template <class Range, class Make = std::identity>
  static Json array(const Range& items, Make make = {}) {
    std::string text;
    for (const auto& item : items) text += (text.empty() ? "" : ", ") + Json(make(item)).text_;
    return verbatim("[" + text + "]");
  }
  /// `text` must be JSON already.
  static Json verbatim(std::string text);

  /// On one line.
  const std::string& text() const { return text_; }

 private:
  std::string text_ = "null";
};

}  // namespace tenon::cli
