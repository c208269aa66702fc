#include "platform/files.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <sstream>

namespace tenon::platform {

std::vector<std::string> items_in(const std::string& list, char separator) {
  std::vector<std::string> items;
  std::istringstream stream(list);
  for (std::string item; std::getline(stream, item, separator);)
    if (!item.empty()) items.push_back(item);
  return items;
}

std::vector<std::string> folders_in(const char* name) { return items_in(variable(name), ':'); }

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
  constexpr size_t kMostBytes = size_t{16} << 20;
  std::string content;
  std::array<char, 16384> part{};
  while (content.size() < kMostBytes && std::feof(file) == 0 && std::ferror(file) == 0)
    content.append(part.data(), std::fread(part.data(), 1, part.size(), file));
  std::fclose(file);
  return content;
}

}  // namespace tenon::platform
