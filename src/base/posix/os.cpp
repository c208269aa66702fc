#include "base/os.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

namespace tenon::os {

int64_t memory_bytes() { return int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE); }

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

int64_t process_id() { return getpid(); }

std::shared_ptr<std::byte> allocate_bulk(size_t bytes) {
  // Faults take longer than filling the memory does.
  constexpr size_t kHugePageBytes = size_t{2} << 20;
  const bool is_large = bytes >= kHugePageBytes;
  void* memory = nullptr;
  if (posix_memalign(&memory, is_large ? kHugePageBytes : 64, bytes) != 0) return nullptr;
  if (is_large) madvise(memory, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), std::free};
}

const char* cuda_driver_name() { return "libcuda.so.1"; }

void* open_library(const std::string& name) { return dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL); }

std::string library_error() {
  const char* const text = dlerror();
  return text != nullptr ? text : "";
}

void* loaded_library(const std::string& name) { return dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD); }

void* symbol_in(void* library, const char* name) { return dlsym(library, name); }

std::string own_folder() {
  Dl_info own = {};
  const std::string path = dladdr(reinterpret_cast<void*>(&own_folder), &own) != 0 ? own.dli_fname : "";
  return path.substr(0, path.rfind('/') + 1);
}

int open_to_read(const std::string& path) { return open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC); }

void close_file(int descriptor) { close(descriptor); }

std::optional<FileStatus> status_of(int descriptor) {
  struct stat status = {};
  if (fstat(descriptor, &status) != 0) return std::nullopt;
  return FileStatus{S_ISREG(status.st_mode)   ? FileKind::kRegular
                    : S_ISDIR(status.st_mode) ? FileKind::kFolder
                                              : FileKind::kOther,
                    static_cast<size_t>(status.st_size),
                    status.st_mtim.tv_sec * int64_t{1'000'000'000} + status.st_mtim.tv_nsec};
}

int64_t read_at(int descriptor, std::span<std::byte> target, size_t offset) {
  for (;;) {
    const ssize_t count = pread(descriptor, target.data(), target.size(), static_cast<off_t>(offset));
    if (count >= 0 || errno != EINTR) return count;
  }
}

}  // namespace tenon::os
