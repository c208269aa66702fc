// As much of the ZIP format as .npz files use: stored and deflated entries, and the 64-bit extension.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/file.h"

namespace tenon {

/// No deflate stream expands by more.
constexpr uint64_t kMaxDeflateRatio = 1032;

struct ZipEntry {
  std::string name;
  bool deflated = false;
  uint32_t crc = 0;
  uint64_t size_bytes = 0;  ///< Once unpacked.
  Bytes packed;
};

bool is_zip(const Bytes& bytes);

/// The entries, still packed. Damage throws kInvalidFile. Both functions call the archive `name` in messages.
std::vector<ZipEntry> list_zip(const Bytes& archive, const std::string& name);
/// An entry's content, with its checksum checked.
Bytes unpack(const ZipEntry& entry, const std::string& name);

/// Writes stored entries. The same entries always give the same bytes.
class ZipWriter {
 public:
  explicit ZipWriter(AtomicFile& file);
  ZipWriter(const ZipWriter&) = delete;
  ZipWriter& operator=(const ZipWriter&) = delete;
  ~ZipWriter();

  /// An entry whose content is `head` and then `body`.
  void add(const std::string& name, std::string_view head, std::span<const std::byte> body);
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tenon
