// What the runtime asks of the operating system. base/posix and base/windows each fill it in. Paths are UTF-8.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace tenon::os {

int64_t memory_bytes();
/// Those that this process may run on.
int usable_cores();
int64_t process_id();
/// Aligned for any type, and in huge pages where that pays. Null if there is not enough.
std::shared_ptr<std::byte> allocate_bulk(size_t bytes);

/// The name of NVIDIA's driver among the system's libraries.
const char* cuda_driver_name();
/// By its path, or by a bare name from the system's folders. It is never closed. Null on failure, which
/// `library_error` then explains.
void* open_library(const std::string& name);
std::string library_error();
/// Null unless the process has it open already.
void* loaded_library(const std::string& name);
/// Null if there is none.
void* symbol_in(void* library, const char* name);
/// The folder of the program or the library that this code is part of, with its closing separator. May be empty.
std::string own_folder();

// These set errno when they fail.

enum class FileKind : uint8_t { kRegular, kFolder, kOther };
struct FileStatus {
  FileKind kind = FileKind::kOther;
  size_t size = 0;
  int64_t written_at_ns = 0;  ///< From 1970.
};
/// A descriptor, or -1. It does not block, even on a pipe.
int open_to_read(const std::string& path);
void close_file(int descriptor);
std::optional<FileStatus> status_of(int descriptor);
/// The number of bytes read, which is 0 at the file's end, or -1. Any number of threads may read at once.
int64_t read_at(int descriptor, std::span<std::byte> target, size_t offset);

}  // namespace tenon::os
