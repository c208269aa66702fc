#include "jit/source_files.h"

#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"

namespace tenon {

SourceFiles::SourceFiles(const std::string& folder, std::span<const DeviceHeader> headers)
    : folder_(std::filesystem::absolute(folder).lexically_normal()) {
  if (!folder_.ends_with('/')) folder_ += '/';
  // The path goes into C++ and PTX strings, and PTX has no escapes.
  for (const char c : folder_) {
    if (c < ' ' || c > '~' || c == '"' || c == '\\')
      fail(ErrorCode::kInvalidArgument,
           "line information cannot name the folder {}. Choose one whose path is ASCII, without quotes or backslashes",
           quote(folder_));
  }
  for (const DeviceHeader& header : headers) texts_.push_back(save(std::string(header.name), header.text));
  for (size_t i = 0; i < headers.size(); ++i) headers_.push_back({headers[i].name, texts_[i]});
}

std::string SourceFiles::add(const std::string& source) const {
  return save(format("kernel_{}.cu", content_key(source).substr(0, 16)), source);
}

std::string SourceFiles::save(const std::string& name, std::string_view text) const {
  const std::string path = folder_ + name;
  std::error_code error;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), error);
  if (error)
    fail(ErrorCode::kIo, "cannot make the folder {}: {}. Choose another place", quote(folder_), error.message());
  AtomicFile file(path);
  file.write(text);
  file.commit(false);
  return format("#line 1 \"{}\"\n{}", path, text);
}

}  // namespace tenon
