#include "doctor/files.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "doctor/releases.h"
#include "io/text.h"

namespace tenon::doctor {

std::vector<std::string> folders_in(const char* name) {
  const std::string list = variable(name);
  std::vector<std::string> folders;
  for (const std::string_view folder : split(list, ":"))
    if (!folder.empty()) folders.emplace_back(folder);
  return folders;
}

std::string system_path(std::string_view path) { return variable("TENON_DOCTOR_ROOT").append(path); }

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::string real_path(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::canonical(path, ignored);
}

std::string folder_of(const std::string& path) { return std::filesystem::path(path).parent_path(); }

std::string file_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

std::vector<std::string> entries_in(const std::string& folder, std::string_view prefix) {
  std::vector<std::string> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error))
    if (file_name(entry->path()).starts_with(prefix)) paths.push_back(entry->path());
  std::ranges::sort(paths);
  return paths;
}

std::string content_of(const std::string& path) {
  std::error_code ignored;
  std::FILE* file = std::filesystem::is_regular_file(path, ignored) ? std::fopen(path.c_str(), "rbe") : nullptr;
  if (file == nullptr) return "";
  std::string content;
  std::array<char, 16384> part{};
  while (content.size() < kMaxTextFileBytes && std::feof(file) == 0 && std::ferror(file) == 0)
    content.append(part.data(), std::fread(part.data(), 1, part.size(), file));
  std::fclose(file);
  return content;
}

std::string version_after(std::string_view text, std::string_view label) {
  const size_t found = text.find(label);
  if (found == std::string_view::npos) return "";
  return leading_version(text.substr(std::min(text.find_first_not_of(" \t\":", found + label.size()), text.size())));
}

}  // namespace tenon::doctor
