#include "perception/literals.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace tenon {
namespace {

/// An alias repeats a part of the text, or even holds itself, so `bytes_left` bounds what they all make.
nlohmann::json json_of_yaml(const YAML::Node& node, int depth, int64_t& bytes_left) {
  constexpr int kDeepest = 16;
  constexpr int64_t kNodeBytes = 16;
  bytes_left -= kNodeBytes + std::ssize(node.Scalar());
  if (depth > kDeepest || bytes_left < 0) throw YAML::Exception(node.Mark(), "it nests or repeats too much");
  if (node.IsScalar()) return node.Scalar();
  nlohmann::json value = node.IsMap()        ? nlohmann::json::object()
                         : node.IsSequence() ? nlohmann::json::array()
                                             : nullptr;
  for (const auto& item : node) {
    if (node.IsSequence()) {
      value.push_back(json_of_yaml(item, depth + 1, bytes_left));
      continue;
    }
    const std::string& key = item.first.Scalar();
    bytes_left -= std::ssize(key);
    // Data sets' own files do repeat keys at the top, where PyYAML takes the last.
    if (depth > 0 && value.contains(key)) throw YAML::Exception(item.first.Mark(), quote(key) + " is there twice");
    value[key] = json_of_yaml(item.second, depth + 1, bytes_left);
  }
  return value;
}

nlohmann::json load_yaml(std::string text, std::string_view what, std::string_view language) {
  if (text.size() > kMaxYamlBytes) {
    fail(ErrorCode::kInvalidFile, "{} has {}, and the limit for {} is {}. Write it as JSON.", what,
         format_bytes(static_cast<double>(text.size())), language, format_bytes(kMaxYamlBytes));
  }
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  try {
    auto bytes_left = static_cast<int64_t>(4 * kMaxYamlBytes);
    return json_of_yaml(YAML::Load(text), 0, bytes_left);
  } catch (const YAML::Exception& error) {
    fail(ErrorCode::kInvalidFile, "{} is not valid {} (line {}: {}). Correct it, and indent with plain spaces.", what,
         language, error.mark.line + 1, printable(error.msg));
  }
}

/// Python's notation is YAML's, but for tuples, a colon with no space after it, and escapes in single quotes.
std::string python_as_yaml(std::string_view text) {
  std::string yaml;
  char before = ',';
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if ((c == '\'' || c == '"') && std::string_view("[{(,:").find(before) != std::string_view::npos) {
      yaml += '"';
      for (++at; at < text.size() && text[at] != c; ++at) {
        if (text[at] == '"') yaml += '\\';
        if (text[at] == '\\' && at + 1 < text.size()) yaml += text[at++];
        yaml += text[at];
      }
      yaml += '"';
    } else {
      yaml += c == '(' ? '[' : c == ')' ? ']' : c;
      if (c == ':') yaml += ' ';
    }
    if (c != ' ' && c != '\t' && c != '\r' && c != '\n') before = c;
  }
  return yaml;
}

}  // namespace

nlohmann::json parse_yaml(std::string_view text, std::string_view what) {
  return load_yaml(std::string(text), what, "YAML");
}

nlohmann::json parse_python_literal(std::string_view text, std::string_view what) {
  // Inside a list, whatever follows the literal is an error, where YAML would pass over it.
  const nlohmann::json list = load_yaml("[" + python_as_yaml(text) + "\n]", what, "JSON or Python");
  if (list.size() != 1) fail(ErrorCode::kInvalidFile, "{} is not one list or dictionary. Correct it.", what);
  return list.front();
}

}  // namespace tenon
