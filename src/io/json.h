#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace tenon {

constexpr int kMaxJsonDepth = 64;

/// Throws kInvalidFile, with the line and column, if `text` is not JSON or nests deeper than kMaxJsonDepth.
/// `what` names it in messages, such as "the file 'config.json'".
nlohmann::json parse_json(std::string_view text, std::string_view what);
/// On one line. Invalid UTF-8 becomes U+FFFD.
std::string dump_json(const nlohmann::json& value);
/// For a terminal or a page: in ASCII, with the keys in their order. On one line unless there is an `indent`.
std::string printed_json(const nlohmann::ordered_json& value, int indent = -1);
/// The double that prints with this float's own few digits.
double json_float(float value);
/// `text` as a JSON string in ASCII, so that it is safe on a terminal.
std::string json_string(std::string_view text);

}  // namespace tenon
