#include "perception/labels.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "io/json.h"
#include "io/text.h"
#include "perception/literals.h"

namespace tenon {
namespace {

using nlohmann::json;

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
  for (const char* key : {"id2label", "label_names", "names"}) {
    if (value.contains(key)) return labels_in(value[key], what);
  }
  if (!value.is_structured() || value.empty())
    fail(ErrorCode::kInvalidFile, "{} has {} where the classes' names should be. Give them as a list.", what,
         quote(dump_json(value)));
  std::vector<std::string> labels;
  if (!value.is_object()) {
    for (const json& entry : value) labels.push_back(name_in(entry, what));
    return labels;
  }
  for (size_t index = 0; index < value.size(); ++index) {
    const auto entry = value.find(std::to_string(index));
    if (entry == value.end()) {
      fail(ErrorCode::kInvalidFile,
           "{} has no name for class {}. Give a list of names, a table of them by class number from 0, a data.yaml "
           "with \"names\", or a config.json with \"id2label\".",
           what, index);
    }
    labels.push_back(name_in(*entry, what));
  }
  return labels;
}

std::vector<std::string> labels_in_yaml(std::string_view text, std::string_view what) {
  const json file = parse_yaml(text, what);
  std::vector<std::string> labels = labels_in(file, what);
  const json count = file.contains("nc") ? file["nc"] : json();
  if (count.is_string() && parse_number(count.get<std::string>()) != static_cast<double>(labels.size())) {
    fail(ErrorCode::kInvalidFile, "{} has {} names, but its nc is {}. Correct one of them.", what, labels.size(),
         quote(count.get<std::string>()));
  }
  return labels;
}

/// A first line such as "[other]" is a name.
bool is_literal(std::string_view text) {
  if (text.starts_with('{') || text.starts_with("//") || text.starts_with("/*")) return true;
  if (text.starts_with('(')) return trim(text.substr(1)).find_first_of("\"'") == 0;
  return text.starts_with('[') &&
         (trim(text.substr(1)).find_first_of("\"'[]/") == 0 || text.find(']') == text.size() - 1);
}

bool has_names_key(std::string_view text) {
  return std::ranges::any_of(lines_of(text), [](std::string_view line) {
    const std::string_view key = trim(line.substr(0, line.find(':')));
    return key.size() < line.size() && (key == "names" || key == "\"names\"" || key == "'names'");
  });
}

}  // namespace

std::vector<std::string> parse_labels(std::string_view text, std::string_view what) {
  if (!is_utf8(text)) fail(ErrorCode::kInvalidFile, "{} is not UTF-8. Give the names in a file, with --labels.", what);
  if (const std::string_view bare = trim(text); is_literal(bare)) {
    const bool is_json = bare.starts_with('/') || json::accept(bare, /*ignore_comments=*/true);
    return labels_in(is_json ? parse_json(bare, what) : parse_python_literal(bare, what), what);
  }
  if (has_names_key(text)) return labels_in_yaml(text, what);
  std::vector<std::string> labels;
  for (const std::string_view line : split(text, "\r\n")) {
    if (!line.empty()) labels.emplace_back(line);
  }
  return labels;
}

std::vector<std::string> read_labels(const std::string& path) {
  const std::string text = read_text_file(path, "label file"), what = "the label file " + quote(path);
  const std::string name = lower_case(path);
  return name.ends_with(".yaml") || name.ends_with(".yml") ? labels_in_yaml(text, what) : parse_labels(text, what);
}

}  // namespace tenon
