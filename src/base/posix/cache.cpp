#include "base/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <ctime>
#include <mutex>
#include <vector>

#include "base/environment.h"
#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"

namespace tenon {

struct Cache::Room {
  std::mutex mutex;
  int64_t bytes = 0;  ///< What may be written before the folder is measured again.
};

namespace {

struct CacheEntry {
  std::pair<time_t, long> last_use;
  int64_t bytes;
  std::string path;
};

void make_folders(const std::string& path) {
  for (size_t slash = path.find('/', 1); slash != std::string::npos; slash = path.find('/', slash + 1))
    mkdir(path.substr(0, slash).c_str(), 0700);
  mkdir(path.c_str(), 0700);
}

uint64_t entry_checksum(std::string_view key, std::string_view content) {
  return checksum(std::as_bytes(std::span(key))) + checksum(std::as_bytes(std::span(content)));
}

int64_t bytes_on_disk(int64_t size) {
  constexpr int64_t kBlockBytes = 4096;
  return (size + kBlockBytes - 1) / kBlockBytes * kBlockBytes;
}

/// Only files that are named as entries are: whatever else a user keeps there is neither counted nor removed.
std::vector<CacheEntry> cache_entries_in(const std::string& folder) {
  std::vector<CacheEntry> entries;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) return entries;
  const size_t name_length = content_key("").size();
  while (const dirent* entry = readdir(listing.get())) {
    const std::string_view name = entry->d_name;
    if (name.size() != name_length || name.find_first_not_of("0123456789abcdef") != std::string_view::npos) continue;
    std::string path = format("{}/{}", folder, name);
    if (struct stat file = {}; lstat(path.c_str(), &file) == 0 && S_ISREG(file.st_mode))
      entries.push_back({{file.st_mtim.tv_sec, file.st_mtim.tv_nsec}, bytes_on_disk(file.st_size), std::move(path)});
  }
  return entries;
}

/// The time of last access is not kept on many file systems, so that of the last change stands for it.
void note_use(const std::string& path) {
  constexpr time_t kCloseEnoughSeconds = 600;  // Spares a warm build a write for each kernel.
  if (struct stat file = {}; stat(path.c_str(), &file) == 0 && file.st_mtime < time(nullptr) - kCloseEnoughSeconds)
    utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
}

}  // namespace

std::string default_cache_folder() {
  if (std::string folder = variable("TENON_CACHE_DIR"); !folder.empty()) return folder;
  // The XDG specification says to ignore a relative path.
  if (const std::string base = variable("XDG_CACHE_HOME"); base.starts_with('/')) return base + "/tenon";
  const std::string home = variable("HOME");
  return home.empty() ? home : home + "/.cache/tenon";
}

int64_t default_cache_limit_bytes() {
  const std::string text = variable("TENON_CACHE_LIMIT_MB");
  uint32_t megabytes = 2000;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  if (!text.empty() && (error != std::errc() || end != text.data() + text.size()))
    fail(ErrorCode::kInvalidArgument, "TENON_CACHE_LIMIT_MB is {}. Give a whole number of megabytes, such as 2000",
         quote(text));
  return int64_t{megabytes} * 1'000'000;
}

Cache::Cache(std::string folder, bool read_only, int64_t limit_bytes)
    : folder_(std::move(folder)), read_only_(read_only), limit_bytes_(limit_bytes), room_(std::make_shared<Room>()) {}

std::optional<std::string> Cache::get(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  try {
    const std::string path = folder_ + "/" + content_key(key);
    const Bytes entry = map_file(path, "cache entry");
    uint64_t stored = 0;
    if (entry.size() < sizeof stored) return std::nullopt;
    std::memcpy(&stored, entry.data(), sizeof stored);
    const std::string_view content = entry.text().substr(sizeof stored);
    if (stored != entry_checksum(key, content)) return std::nullopt;
    if (!read_only_) note_use(path);
    return std::string(content);
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool Cache::put(std::string_view key, std::string_view content) const {
  const uint64_t sum = entry_checksum(key, content);
  const int64_t bytes = bytes_on_disk(static_cast<int64_t>(sizeof sum + content.size()));
  if (folder_.empty() || read_only_ || bytes > limit_bytes_) return false;
  try {
    if (access(folder_.c_str(), F_OK) != 0) make_folders(folder_);
    make_room(bytes);
    AtomicFile file(folder_ + "/" + content_key(key));
    file.write(std::as_bytes(std::span(&sum, 1)));
    file.write(content);
    file.commit(false);
    return true;
  } catch (const Error&) {
    return false;
  }
}

// Processes need no lock between them: one that loses an entry while reading it still has the open file.
void Cache::make_room(int64_t bytes) const {
  const std::lock_guard lock(room_->mutex);
  if (bytes > room_->bytes) {
    room_->bytes = std::max(bytes, limit_bytes_ / 16);
    std::vector<CacheEntry> entries = cache_entries_in(folder_);
    std::ranges::sort(entries, std::greater(), &CacheEntry::last_use);
    int64_t total = room_->bytes;
    for (const CacheEntry& entry : entries) {
      total += entry.bytes;
      if (total > limit_bytes_) unlink(entry.path.c_str());
    }
  }
  room_->bytes -= bytes;
}

}  // namespace tenon
