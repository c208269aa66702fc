#include "jit/source_files.h"

#include <filesystem>

#include "base/address.h"
#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"

namespace tenon {
namespace {

/// NVRTC would put the present folder before a relative name, so each #line, a plugin's too, gets a made-up one.
std::string with_source_root(std::string text) {
  for (size_t at = text.find("#line "); at != std::string::npos; at = text.find("#line ", at + 1))
    if (const size_t name = text.find_first_of("\"\n", at); name != std::string::npos && text[name] == '"')
      text.insert(name + 1, "/tenon-sources/");
  return text;
}

}  // namespace

SourceFiles::SourceFiles(const std::string& folder, std::span<const DeviceHeader> headers) : folder_(folder + "/") {
  for (const DeviceHeader& header : headers) texts_.push_back(save(std::string(header.name), header.text));
  for (size_t i = 0; i < headers.size(); ++i) headers_.push_back({headers[i].name, texts_[i]});
}

std::string SourceFiles::add(const std::string& source) const {
  return save(format("kernel_{}.cu", content_key(source).substr(0, 16)), source);
}

std::string SourceFiles::save(const std::string& name, std::string_view text) const {
  refuse_address_as_folder(folder_);
  const std::string path = folder_ + name;
  std::error_code error;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), error);
  if (error)
    fail(ErrorCode::kIo, "cannot make the folder {}: {}. Choose another place", quote(folder_), error.message());
  AtomicFile file(path);
  file.write(text);
  file.commit(false);
  return with_source_root(format("#line 1 \"{}\"\n{}", name, text));
}

}  // namespace tenon
