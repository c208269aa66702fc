#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/open_file.h"

namespace tenon {
namespace {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  int get() const { return number_; }

 private:
  int number_;
};

std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

/// Where writing to `path` would land, so that a symbolic link stays one.
std::string follow_links(std::string path) {
  constexpr int kMostLinks = 40;
  for (int link = 0; link < kMostLinks; ++link) {
    std::array<char, PATH_MAX> target{};
    if (readlink(path.c_str(), target.data(), target.size() - 1) <= 0) return path;
    path = (target[0] == '/' ? "" : folder_of(path)) + target.data();
  }
  fail_io("write", path, ELOOP);
}

std::string temporary_name_beside(const std::string& path) {
  uint64_t random = 0;
  if (getentropy(&random, sizeof random) != 0) fail_io("write", path, errno);
  return format("{}.tenon-{:016x}.tmp", folder_of(path), random);
}

std::string path_of_descriptor(int descriptor) { return format("/proc/self/fd/{}", descriptor); }

/// A file with no name, which vanishes even if the process is killed. -1 where it could not be given one later.
int open_unnamed(const std::string& folder) {
  const int descriptor = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor < 0 || access(path_of_descriptor(descriptor).c_str(), F_OK) == 0) return descriptor;
  close(descriptor);
  return -1;
}

}  // namespace

Bytes map_file(const std::string& path, std::string_view what) {
  const std::string action = format("read the {}", what);
  const Descriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  struct stat status = {};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) fail_io(action, path, errno);
  if (!S_ISREG(status.st_mode))
    fail(ErrorCode::kIo, "cannot {} {}: it is {}. Give the path of a regular file", action, quote(path),
         S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  void* memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (memory == MAP_FAILED) fail_io(action, path, errno);
  std::shared_ptr<const void> mapping(memory, [size](void* start) { munmap(start, size); });
  return {std::move(mapping), {static_cast<const std::byte*>(memory), size}};
}

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  struct stat old = {};
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (!exists && (errno != ENOENT || path_.empty())) fail_io("write", path_, errno);
  if (exists && !S_ISREG(old.st_mode))
    fail(ErrorCode::kIo, "cannot write {}: it is {}. Give the path of a regular file", quote(path_),
         S_ISDIR(old.st_mode) ? "a folder" : "a pipe or a device");
  path_ = follow_links(std::move(path_));
  descriptor_ = open_unnamed(folder_of(path_));
  if (descriptor_ < 0) {
    temporary_ = temporary_name_beside(path_);
    descriptor_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    if (descriptor_ < 0) fail_io("write", path_, errno);
  }
  if (exists) fchmod(descriptor_, old.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  TENON_ASSERT(descriptor_ >= 0);
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) fail_io("write", path_, written < 0 ? errno : ENOSPC);
    bytes = bytes.subspan(written);
  }
}

void AtomicFile::commit(bool durable) {
  TENON_ASSERT(descriptor_ >= 0);
  if (durable && fsync(descriptor_) != 0) fail_io("write", path_, errno);
  if (temporary_.empty()) {
    // A link cannot replace a file, so the new one has a name of its own for a moment.
    std::string name = temporary_name_beside(path_);
    if (linkat(AT_FDCWD, path_of_descriptor(descriptor_).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0)
      fail_io("write", path_, errno);
    temporary_ = std::move(name);
  }
  // Network file systems report a full disk only here.
  if (close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) fail_io("write", path_, errno);
  if (rename(temporary_.c_str(), path_.c_str()) != 0) fail_io("write", path_, errno);
  temporary_.clear();
  if (durable) fsync(Descriptor(open(folder_of(path_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).get());
}

}  // namespace tenon
