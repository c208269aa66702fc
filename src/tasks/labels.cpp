#include "tasks/labels.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "io/json.h"
#include "io/text.h"

namespace tenon {
namespace {

using nlohmann::json;

/// Rewrites a Python list or dictionary of strings, such as {0: 'tench', 1: "jack's"}, as JSON.
std::string python_to_json(std::string_view text) {
  std::string result;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '\'' || c == '"') {
      std::string content;
      for (++at; at < text.size() && text[at] != c; ++at) {
        if (text[at] == '\\' && at + 1 < text.size()) ++at;
        content += text[at];
      }
      result += dump_json(content);
    } else if (c >= '0' && c <= '9') {
      const size_t end = std::min(text.find_first_not_of("0123456789", at), text.size());
      result += format("\"{}\"", text.substr(at, end - at));
      at = end - 1;
    } else if (c != ',' || text.find_first_not_of(" \t\r\n", at + 1) != text.size() - 1) {
      result += c;
    }
  }
  return result;
}

/// A string, or a list that ends in one, as Keras's ["n01440764", "tench"] does.
std::string name_in(const json& entry, std::string_view what) {
  const json& name = entry.is_array() && !entry.empty() ? entry.back() : entry;
  if (!name.is_string()) {
    fail(ErrorCode::kInvalidFile, "{} has {} where a class's name should be. Write each name as a string.", what,
         quote(dump_json(entry)));
  }
  return name.get<std::string>();
}

std::vector<std::string> labels_in(const json& value, std::string_view what) {
  for (const char* key : {"id2label", "label_names"}) {
    if (value.contains(key)) return labels_in(value[key], what);
  }
  std::vector<std::string> labels;
  if (!value.is_object()) {
    for (const json& entry : value) labels.push_back(name_in(entry, what));
    return labels;
  }
  for (size_t index = 0; index < value.size(); ++index) {
    const auto entry = value.find(std::to_string(index));
    if (entry == value.end()) {
      fail(
          ErrorCode::kInvalidFile,
          "{} has no name for class {}. Give a list of names, a table of them by class number from 0, or a config.json "
          "with \"id2label\".",
          what, index);
    }
    labels.push_back(name_in(*entry, what));
  }
  return labels;
}

/// A first line such as "[other]" is a name.
bool is_structured(std::string_view text) {
  if (text.starts_with('{') || text.starts_with("//") || text.starts_with("/*")) return true;
  return text.starts_with('[') && trim(text.substr(1)).find_first_of("\"'[]/") == 0;
}

}  // namespace

std::vector<std::string> parse_labels(std::string_view text, std::string_view what) {
  text = trim(text);
  if (is_structured(text)) {
    const std::string python = json::accept(text, true) ? std::string() : python_to_json(text);
    return labels_in(parse_json(json::accept(python) ? python : text, what), what);
  }
  std::vector<std::string> labels;
  for (const std::string_view line : split(text, "\r\n")) {
    if (!line.empty()) labels.emplace_back(line);
  }
  return labels;
}

std::vector<std::string> read_labels(const std::string& path) {
  return parse_labels(read_text_file(path, "label file"), "the label file " + quote(path));
}

}  // namespace tenon
