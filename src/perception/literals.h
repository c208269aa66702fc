// YAML and Python's literals, read into JSON's values. Every scalar becomes a string, as it was written.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace tenon {

constexpr size_t kMaxYamlBytes = size_t{4} << 20;

// Both throw kInvalidFile, also past kMaxYamlBytes or 16 levels. `what` names the text in messages.
nlohmann::json parse_yaml(std::string_view text, std::string_view what);
/// A list, a tuple or a dictionary, such as {0: 'tench', 1: "jack's"}.
nlohmann::json parse_python_literal(std::string_view text, std::string_view what);

}  // namespace tenon
