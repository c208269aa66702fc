#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace tenon {

/// TENON_CACHE_DIR, else `tenon` under XDG_CACHE_HOME or ~/.cache, else empty.
std::string default_cache_folder();
/// TENON_CACHE_LIMIT_MB, else 2 GB. Throws kInvalidArgument if the variable is no whole number.
int64_t default_cache_limit_bytes();

/// A folder of checksummed entries that threads and processes may share. It is only ever a saving: a damaged entry
/// reads as missing, and a folder that cannot be written is left alone.
class Cache {
 public:
  /// With an empty `folder`, a cache that holds nothing.
  explicit Cache(std::string folder, bool read_only = false, int64_t limit_bytes = default_cache_limit_bytes());
  std::optional<std::string> get(std::string_view key) const;
  /// False if the entry could not be stored. Entries that were used longest ago give way to it, so that the folder
  /// stays within the limit. Each further process that writes at the same time may add a sixteenth, until its next
  /// turn.
  bool put(std::string_view key, std::string_view content) const;

 private:
  struct Room;
  void make_room(int64_t bytes) const;

  std::string folder_;
  bool read_only_;
  int64_t limit_bytes_;
  std::shared_ptr<Room> room_;
};

}  // namespace tenon
