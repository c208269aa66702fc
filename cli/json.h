#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>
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
  Json(bool value) : value_(value) {}
  Json(std::integral auto value) : value_(value) {}
  /// To seven digits, which is all that a float has. null unless it is finite.
  Json(double value);
  /// null if there is none.
  template <class T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}

  /// null for empty text.
  static Json or_null(std::string_view text) { return text.empty() ? Json() : Json(text); }

  static Json object(Members members);
  /// `make(item)` for each item.
  template <class Range, class Make = std::identity>
  static Json array(const Range& items, Make make = {}) {
    Json list;
    list.value_ = nlohmann::ordered_json::array();
    for (const auto& item : items) list.value_.push_back(Json(make(item)).value_);
    return list;
  }
  /// `text` must be JSON already. Its numbers keep all their digits.
  static Json verbatim(std::string_view text);

  /// On one line.
  std::string text() const;

 private:
  nlohmann::ordered_json value_;
};

}  // namespace tenon::cli
