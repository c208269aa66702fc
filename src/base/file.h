#pragma once

#include <optional>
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

/// A folder of checksummed entries that processes may share. It is only ever a saving: a damaged entry reads as
/// missing, and a folder that cannot be written is left alone.
class Cache {
 public:
  /// With an empty `folder`, a cache that holds nothing.
  explicit Cache(std::string folder, bool read_only = false) : folder_(std::move(folder)), read_only_(read_only) {}
  std::optional<std::string> get(std::string_view key) const;
  /// False if the entry could not be stored.
  bool put(std::string_view key, std::string_view content) const;

 private:
  std::string folder_;
  bool read_only_;
};

/// TENON_CACHE_DIR, else `tenon` under XDG_CACHE_HOME or ~/.cache, else empty.
std::string default_cache_folder();

}  // namespace tenon
