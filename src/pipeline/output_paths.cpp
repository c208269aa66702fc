#include "pipeline/output_paths.h"

#include <sys/stat.h>

#include <filesystem>

#include "base/address.h"
#include "base/error.h"

namespace tenon {

std::vector<std::string> files_of(const SourceModel& model) {
  std::vector<std::string> paths = {model.name};
  const std::string folder = model.name.substr(0, model.name.rfind('/') + 1);
  for (const auto& [location, bytes] : model.external_data) paths.push_back(folder + location);
  return paths;
}

bool is_same_file(const std::string& a, const std::string& b) {
  struct stat first{};
  struct stat second{};
  return stat(a.c_str(), &first) == 0 && stat(b.c_str(), &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

bool is_same_place(const std::string& a, const std::string& b) {
  // Empty if it cannot be worked out.
  const auto place = [](const std::string& path) {
    std::error_code ignored;
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
  };
  return is_same_file(a, b) || (!place(a).empty() && place(a) == place(b));
}

void check_not_among(const std::string& output, std::span<const std::string> inputs) {
  for (const std::string& input : inputs) {
    if (!is_same_file(output, input)) continue;
    fail(ErrorCode::kInvalidArgument, "writing {} would overwrite the input {}. Choose another name.", quote(output),
         quote(input));
  }
}

void make_output_folder(const std::string& path) {
  refuse_address_as_folder(path);
  std::error_code error;
  if (std::filesystem::create_directories(path, error); error)
    fail(ErrorCode::kIo, "cannot make the folder {}: {}. Choose another.", quote(path), error.message());
}

}  // namespace tenon
