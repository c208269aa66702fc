#include "tasks/class_truth.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "io/text.h"

namespace tenon {
namespace {

/// Longer than any path and label together.
constexpr size_t kLongestLine = 8192;

/// As a spreadsheet writes a cell with a comma in it.
std::string_view unquoted(std::string_view cell) {
  cell = trim(cell);
  return cell.size() >= 2 && cell.front() == '"' && cell.back() == '"' ? cell.substr(1, cell.size() - 2) : cell;
}

}  // namespace

ClassTruth::ClassTruth(std::span<const std::string> labels, int64_t classes) : classes_(classes) {
  for (int64_t index = 0; index < std::ssize(labels); ++index) {
    if (!by_label_.emplace(labels[index], index).second) by_label_[labels[index]] = -1;
  }
  // Lists such as ImageNet's start each line with the name of the class's folder.
  for (int64_t index = 0; index < std::ssize(labels); ++index) {
    const std::string word = labels[index].substr(0, labels[index].find(' '));
    if (word.size() > 1 && word[0] == 'n' && parse_integer(word.substr(1))) by_label_.emplace(word, index);
  }
}

std::optional<int64_t> ClassTruth::class_named(std::string_view name) const {
  const auto found = by_label_.find(std::string(name));
  const int64_t index = found != by_label_.end() ? found->second : parse_integer(name).value_or(-1);
  return index >= 0 && index < classes_ ? std::optional(index) : std::nullopt;
}

bool ClassTruth::add_line(std::string_view line, std::string_view what) {
  if (line.size() > kLongestLine) return false;
  // Names and labels may both hold separators, so the longest ending that is a class is taken for it.
  for (const std::string_view separators : {"\t", ",;", " "}) {
    for (size_t at = line.find_first_of(separators); at != std::string_view::npos;
         at = line.find_first_of(separators, at + 1)) {
      std::string_view name = unquoted(line.substr(0, at));
      const std::optional<int64_t> index = class_named(unquoted(line.substr(at + 1)));
      if (!index || name.empty()) continue;
      if (name.starts_with("./")) name.remove_prefix(2);
      if (by_image_.emplace(name, *index).first->second != *index) {
        fail(ErrorCode::kInvalidFile, "{} gives {} two classes. Remove one of its lines.", what, quote(name));
      }
      return true;
    }
  }
  return false;
}

ClassTruth ClassTruth::parse(std::string_view text, std::string_view what, std::span<const std::string> labels,
                             int64_t classes) {
  ClassTruth truth(labels, classes);
  const auto refuse = [&](std::string_view line) {
    fail(
        ErrorCode::kInvalidFile,
        "{} has the line {}. Each must give an image's name and then its class: a number from 0 to {}, or a label that "
        "only one class has.",
        what, quote(line), classes - 1);
  };
  std::optional<std::string_view> first;
  for (std::string_view line : split(text, "\r\n")) {
    // Spreadsheets write empty cells and empty rows as bare separators.
    line = line.substr(0, line.find_last_not_of(",; \t") + 1);
    if (line.empty()) continue;
    // A heading names no file and gives no number.
    const bool may_be_heading = !first && line.find_first_of("./0123456789") == std::string_view::npos;
    if (!truth.add_line(line, what) && !may_be_heading) refuse(line);
    if (!first) first = line;
  }
  if (truth.by_image_.empty()) refuse(first.value_or(""));
  return truth;
}

ClassTruth ClassTruth::by_folder(std::vector<std::string> folders, std::span<const std::string> labels,
                                 int64_t classes) {
  ClassTruth truth(labels, classes);
  const auto is_class = [&](const std::string& name) { return truth.class_named(name).has_value(); };
  if (std::ssize(folders) != classes || std::ranges::any_of(folders, is_class)) return truth;
  std::ranges::sort(folders);
  return {folders, classes};
}

ClassTruth ClassTruth::read(const std::string& path, std::span<const std::string> labels, int64_t classes) {
  std::error_code error;
  if (!std::filesystem::is_directory(path, error)) {
    return parse(read_text_file(path, "truth file"), "the truth file " + quote(path), labels, classes);
  }
  std::vector<std::string> folders;
  for (const auto& entry : std::filesystem::directory_iterator(path, error)) {
    std::string name = entry.path().filename();
    if (entry.is_directory(error) && !name.starts_with('.')) folders.push_back(std::move(name));
  }
  return by_folder(std::move(folders), labels, classes);
}

std::optional<int64_t> ClassTruth::class_of(std::string_view path) const {
  if (by_image_.empty()) {
    const size_t slash = path.rfind('/');
    if (slash == std::string_view::npos) return std::nullopt;
    const std::string_view folder = path.substr(0, slash);
    return class_named(folder.substr(folder.rfind('/') + 1));
  }
  while (true) {
    for (const std::string_view name : {path, path.substr(0, path.rfind('.'))}) {
      if (const auto found = by_image_.find(std::string(name)); found != by_image_.end()) return found->second;
    }
    const size_t slash = path.find('/');
    if (slash == std::string_view::npos) return std::nullopt;
    path.remove_prefix(slash + 1);
  }
}

}  // namespace tenon
