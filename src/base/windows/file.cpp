#include "base/file.h"

#include <fcntl.h>
#include <io.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <utility>

#include "base/error.h"
#include "base/open_file.h"
#include "base/windows/win32.h"

namespace tenon {

// A mapping would keep others from replacing the file.
Bytes map_file(const std::string& path, std::string_view what) { return read_file(path, what); }

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  if (path_.empty()) fail_io("write", path_, ENOENT);
  const DWORD old = GetFileAttributesW(os::wide_path(path_).c_str());
  if (old != INVALID_FILE_ATTRIBUTES && (old & FILE_ATTRIBUTE_DIRECTORY) != 0)
    fail(ErrorCode::kIo, "cannot write {}: it is a folder. Give the path of a regular file", quote(path_));
  std::random_device random;
  std::string name =
      format("{}.tenon-{:08x}{:08x}.tmp", path_.substr(0, path_.find_last_of("/\\:") + 1), random(), random());
  descriptor_ = _wopen(os::wide_path(name).c_str(), _O_CREAT | _O_EXCL | _O_WRONLY | _O_BINARY | _O_NOINHERIT,
                       _S_IREAD | _S_IWRITE);
  if (descriptor_ < 0) fail_io("write", path_, errno);
  temporary_ = std::move(name);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) _close(descriptor_);
  if (!temporary_.empty()) DeleteFileW(os::wide_path(temporary_).c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  TENON_ASSERT(descriptor_ >= 0);
  while (!bytes.empty()) {
    const int written =
        _write(descriptor_, bytes.data(), static_cast<unsigned>(std::min<size_t>(bytes.size(), 1 << 30)));
    if (written <= 0) fail_io("write", path_, written < 0 ? errno : ENOSPC);
    bytes = bytes.subspan(written);
  }
}

void AtomicFile::commit(bool durable) {
  TENON_ASSERT(descriptor_ >= 0);
  if (durable && _commit(descriptor_) != 0) fail_io("write", path_, errno);
  if (_close(std::exchange(descriptor_, -1)) != 0) fail_io("write", path_, errno);
  const DWORD flags = MOVEFILE_REPLACE_EXISTING | (durable ? MOVEFILE_WRITE_THROUGH : 0);
  if (!MoveFileExW(os::wide_path(temporary_).c_str(), os::wide_path(path_).c_str(), flags))
    fail_io("write", path_, os::last_errno());
  temporary_.clear();
}

}  // namespace tenon
