#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/bytes.h"

namespace tenon {

/// The whole of a regular file, mapped. Anything else (a folder, a pipe, a device) is refused without blocking.
/// `what` names the file's role in messages: "model", "engine", "image".
Bytes map_file(const std::string& path, std::string_view what);

/// A file that appears whole at `commit` or not at all: until then, and on any failure or interruption, what was at
/// `path` stays as it was and nothing is left beside it.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  /// With `durable`, waits for the disk first, so that the file also survives a power cut.
  void commit(bool durable = true);

 private:
  std::string path_;
  std::string temporary_;
  int descriptor_ = -1;
};

}  // namespace tenon
