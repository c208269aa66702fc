#include "base/open_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/address.h"
#include "base/error.h"
#include "base/parallel.h"

namespace tenon {
namespace {

constexpr size_t kHeadBytes = 4096;
constexpr size_t kHugePageBytes = size_t{2} << 20;
constexpr size_t kPieceBytes = 4 * kHugePageBytes;

int64_t written_at_ns(const struct stat& status) {
  return status.st_mtim.tv_sec * int64_t{1'000'000'000} + status.st_mtim.tv_nsec;
}

/// Faults take longer than the copy itself, so large buffers ask for huge pages.
std::shared_ptr<std::byte> room_for(size_t size, const std::string& path) {
  const bool is_large = size >= kHugePageBytes;
  void* memory = nullptr;
  if (posix_memalign(&memory, is_large ? kHugePageBytes : 64, size) != 0)
    fail(ErrorCode::kOutOfMemory, "there is not enough memory to read {} of {}",
         format_bytes(static_cast<double>(size)), quote(path));
  if (is_large) madvise(memory, size, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), std::free};
}

}  // namespace

void fail_io(std::string_view action, const std::string& path, int error) {
  std::string_view cure;
  if (error == ENOENT || error == ENOTDIR || error == EISDIR) cure = ". Check the path";
  if (error == EACCES || error == EPERM || error == EROFS) cure = ". Check the permissions, or choose another place";
  if (error == ENOSPC || error == EDQUOT || error == EFBIG) cure = ". Free some space, or choose another disk";
  fail(ErrorCode::kIo, "cannot {} {}: {}{}", action, quote(without_secrets(path)),
       std::generic_category().message(error), cure);
}

OpenFile::OpenFile(std::string path, std::string_view what)
    : path_(std::move(path)), action_(format("read the {}", what)) {
  const int number = open(path_.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  if (number < 0) fail_io(action_, path_, errno);
  descriptor_.reset(new int(number), [](const int* descriptor) {
    close(*descriptor);
    delete descriptor;
  });
  struct stat status = {};
  if (fstat(number, &status) != 0) fail_io(action_, path_, errno);
  if (!S_ISREG(status.st_mode))
    fail(ErrorCode::kIo, "cannot {} {}: it is {}. Give the path of a regular file", action_, quote(path_),
         S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
  size_ = static_cast<size_t>(status.st_size);
  written_at_ns_ = written_at_ns(status);
}

void OpenFile::fail_changed() const {
  fail(ErrorCode::kIo, "cannot {} {}: it changed while it was being read. Try again once it is written", action_,
       quote(path_));
}

void OpenFile::read_into(std::span<std::byte> target, size_t offset) const {
  for (size_t done = 0; done < target.size();) {
    const ssize_t count = pread(*descriptor_, &target[done], target.size() - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_io(action_, path_, errno);
    if (count == 0) fail_changed();
    done += count;
  }
}

Bytes OpenFile::read(size_t offset, size_t length) const {
  if (length == 0) return {};
  const std::shared_ptr<std::byte> memory = room_for(length, path_);
  read_into({memory.get(), length}, offset);
  return {memory, {memory.get(), length}};
}

Bytes OpenFile::head() const { return read(0, std::min(size_, kHeadBytes)); }

Bytes OpenFile::read_all() const {
  if (size_ == 0) return {};
  const std::shared_ptr<std::byte> memory = room_for(size_, path_);
  parallel_for(static_cast<int64_t>((size_ + kPieceBytes - 1) / kPieceBytes), [&](int64_t piece) {
    const size_t offset = piece * kPieceBytes;
    read_into({memory.get() + offset, std::min(kPieceBytes, size_ - offset)}, offset);
  });
  struct stat status = {};
  if (fstat(*descriptor_, &status) != 0) fail_io(action_, path_, errno);
  if (static_cast<size_t>(status.st_size) != size_ || written_at_ns(status) != written_at_ns_) fail_changed();
  return {memory, {memory.get(), size_}};
}

}  // namespace tenon
