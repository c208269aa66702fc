#include "base/open_file.h"

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/address.h"
#include "base/error.h"
#include "base/os.h"
#include "base/parallel.h"

namespace tenon {
namespace {

constexpr size_t kHeadBytes = 4096;
constexpr size_t kPieceBytes = size_t{8} << 20;

std::shared_ptr<std::byte> room_for(size_t size, const std::string& path) {
  std::shared_ptr<std::byte> memory = os::allocate_bulk(size);
  if (!memory)
    fail(ErrorCode::kOutOfMemory, "there is not enough memory to read {} of {}",
         format_bytes(static_cast<double>(size)), quote(path));
  return memory;
}

}  // namespace

void fail_io(std::string_view action, const std::string& path, int error) {
  std::string_view cure;
  if (error == ENOENT || error == ENOTDIR || error == EISDIR) cure = ". Check the path";
  if (error == EACCES || error == EPERM || error == EROFS) cure = ". Check the permissions, or choose another place";
  bool is_full = error == ENOSPC || error == EFBIG;
#ifdef EDQUOT
  is_full = is_full || error == EDQUOT;
#endif
  if (is_full) cure = ". Free some space, or choose another disk";
  fail(ErrorCode::kIo, "cannot {} {}: {}{}", action, quote(without_secrets(path)),
       std::generic_category().message(error), cure);
}

OpenFile::OpenFile(std::string path, std::string_view what)
    : path_(std::move(path)), action_(format("read the {}", what)) {
  const int number = os::open_to_read(path_);
  if (number < 0) fail_io(action_, path_, errno);
  descriptor_.reset(new int(number), [](const int* descriptor) {
    os::close_file(*descriptor);
    delete descriptor;
  });
  const std::optional<os::FileStatus> status = os::status_of(number);
  if (!status) fail_io(action_, path_, errno);
  if (status->kind != os::FileKind::kRegular)
    fail(ErrorCode::kIo, "cannot {} {}: it is {}. Give the path of a regular file", action_, quote(path_),
         status->kind == os::FileKind::kFolder ? "a folder" : "a pipe or a device");
  size_ = status->size;
  written_at_ns_ = status->written_at_ns;
}

void OpenFile::fail_changed() const {
  fail(ErrorCode::kIo, "cannot {} {}: it changed while it was being read. Try again once it is written", action_,
       quote(path_));
}

void OpenFile::read_into(std::span<std::byte> target, size_t offset) const {
  for (size_t done = 0; done < target.size();) {
    const int64_t count = os::read_at(*descriptor_, target.subspan(done), offset + done);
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
  const std::optional<os::FileStatus> status = os::status_of(*descriptor_);
  if (!status) fail_io(action_, path_, errno);
  if (status->size != size_ || status->written_at_ns != written_at_ns_) fail_changed();
  return {memory, {memory.get(), size_}};
}

}  // namespace tenon
