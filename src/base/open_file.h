// Reading files. What is read is a copy, so that rewriting or cutting a file afterwards changes nothing: a mapping
// would show the new bytes, or raise SIGBUS.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/bytes.h"

namespace tenon {

/// A regular file. Any number of threads may read it at once. Reads throw kIo if it has become too short.
class OpenFile {
 public:
  /// Anything else (a folder, a pipe, a device) is refused without blocking. `what` names the file's role in messages:
  /// "model", "engine", "image".
  OpenFile(std::string path, std::string_view what);

  size_t size() const { return size_; }
  /// The range lies within `size`. The result is aligned for any type.
  Bytes read(size_t offset, size_t length) const;
  /// Enough of its start to tell its kind by.
  Bytes head() const;
  /// Also throws if the file was written to meanwhile.
  Bytes read_all() const;

 private:
  void read_into(std::span<std::byte> target, size_t offset) const;
  [[noreturn]] void fail_changed() const;

  std::string path_;
  std::string action_;
  std::shared_ptr<const int> descriptor_;
  size_t size_ = 0;
  int64_t written_at_ns_ = 0;
};

inline Bytes read_file(const std::string& path, std::string_view what) { return OpenFile(path, what).read_all(); }

/// Throws kIo with the system's reason for `error`, and the cure if one is known.
[[noreturn]] void fail_io(std::string_view action, const std::string& path, int error);

}  // namespace tenon
