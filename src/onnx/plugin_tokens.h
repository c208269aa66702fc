// The words of one line of a plugin's declaration.
#pragma once

#include <algorithm>
#include <charconv>
#include <string>

#include "base/error.h"

namespace tenon::onnx {

class PluginTokens {
 public:
  /// `place` starts every message.
  PluginTokens(std::string_view line, std::string place) : rest_(line), place_(std::move(place)) {}

  const std::string& place() const { return place_; }
  /// What is left, without the spaces before it.
  std::string_view rest() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size()));
    return rest_;
  }
  std::string_view take(size_t count) {
    const std::string_view taken = rest().substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  bool accept(std::string_view sign) { return rest().starts_with(sign) && !take(sign.size()).empty(); }
  void expect(std::string_view sign) {
    if (!accept(sign)) fail_expecting(quote(sign));
  }
  bool at_number() { return !rest().empty() && is_digit(rest_.front()); }

  /// An identifier, in which the `extra` characters may also stand.
  std::string name(std::string_view what, std::string_view extra = {}) {
    const auto is_part = [&](char c) {
      return is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' || extra.find(c) != extra.npos;
    };
    const std::string_view text = rest();
    const auto length = static_cast<size_t>(std::ranges::find_if_not(text, is_part) - text.begin());
    if (length == 0 || at_number()) fail_expecting(what);
    return std::string(take(length));
  }

  template <class T>
  T number(std::string_view what) {
    T value{};
    const std::string_view text = rest();
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc()) fail_expecting(what);
    take(end - text.data());
    return value;
  }

  [[noreturn]] void refuse(std::string_view fault) const { fail(ErrorCode::kInvalidFile, "{}: {}", place_, fault); }
  [[noreturn]] void fail_expecting(std::string_view what) {
    refuse(tenon::format("expected {}, but found {}", what, rest().empty() ? "the end of the line" : quote(rest_)));
  }

 private:
  static bool is_digit(char c) { return c >= '0' && c <= '9'; }

  std::string_view rest_;
  std::string place_;
};

}  // namespace tenon::onnx
