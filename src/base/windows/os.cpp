#include "base/os.h"

#include <fcntl.h>
#include <io.h>
#include <malloc.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <system_error>

#include "base/windows/win32.h"

namespace tenon::os {
namespace {

HANDLE handle_of(int descriptor) { return reinterpret_cast<HANDLE>(_get_osfhandle(descriptor)); }

std::string to_utf8(const std::wstring& text) {
  std::string narrow(3 * text.size(), '\0');
  narrow.resize(WideCharToMultiByte(CP_UTF8, 0, text.data(), static_cast<int>(text.size()), narrow.data(),
                                    static_cast<int>(narrow.size()), nullptr, nullptr));
  return narrow;
}

}  // namespace

std::wstring wide_path(const std::string& path) {
  std::wstring wide(path.size(), L'\0');
  wide.resize(MultiByteToWideChar(CP_UTF8, 0, path.data(), static_cast<int>(path.size()), wide.data(),
                                  static_cast<int>(wide.size())));
  std::ranges::replace(wide, L'/', L'\\');
  return wide;
}

int last_errno() {
  switch (GetLastError()) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_NAME: return ENOENT;
    case ERROR_ACCESS_DENIED:
    case ERROR_SHARING_VIOLATION:
    case ERROR_WRITE_PROTECT: return EACCES;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL: return ENOSPC;
    default: return EIO;
  }
}

int64_t memory_bytes() {
  MEMORYSTATUSEX status = {.dwLength = sizeof status};
  GlobalMemoryStatusEx(&status);
  return static_cast<int64_t>(status.ullTotalPhys);
}

int usable_cores() {
  DWORD_PTR own = 0, all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
  return std::max(1, std::popcount(own));
}

int64_t process_id() { return GetCurrentProcessId(); }

std::shared_ptr<std::byte> allocate_bulk(size_t bytes) {
  void* const memory = _aligned_malloc(bytes, 64);
  if (memory == nullptr) return nullptr;
  return {static_cast<std::byte*>(memory), _aligned_free};
}

const char* cuda_driver_name() { return "nvcuda.dll"; }

void* open_library(const std::string& name) {
  // A bare name is never taken from the working folder, where anybody may have left a DLL.
  const bool is_bare = name.find_first_of("/\\") == std::string::npos;
  return LoadLibraryExW(wide_path(name).c_str(), nullptr, is_bare ? LOAD_LIBRARY_SEARCH_SYSTEM32 : 0);
}

std::string library_error() { return std::system_category().message(static_cast<int>(GetLastError())); }

void* loaded_library(const std::string& name) { return GetModuleHandleW(wide_path(name).c_str()); }

void* symbol_in(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

std::string own_folder() {
  constexpr DWORD kLongestPath = 32768;
  HMODULE own = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                     reinterpret_cast<LPCWSTR>(&own_folder), &own);
  std::wstring path(kLongestPath, L'\0');
  path.resize(GetModuleFileNameW(own, path.data(), kLongestPath));
  return to_utf8(path.substr(0, path.rfind(L'\\') + 1));
}

int open_to_read(const std::string& path) {
  // Others may replace the file meanwhile, as on Linux. The flag lets a folder open, so that it can be named as one.
  const HANDLE file =
      CreateFileW(wide_path(path).c_str(), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                  nullptr, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  if (file == INVALID_HANDLE_VALUE) {
    errno = last_errno();
    return -1;
  }
  const int descriptor = _open_osfhandle(reinterpret_cast<intptr_t>(file), _O_RDONLY | _O_NOINHERIT);
  if (descriptor < 0) CloseHandle(file);
  return descriptor;
}

void close_file(int descriptor) { _close(descriptor); }

std::optional<FileStatus> status_of(int descriptor) {
  if (GetFileType(handle_of(descriptor)) != FILE_TYPE_DISK) return FileStatus{};
  BY_HANDLE_FILE_INFORMATION file = {};
  if (!GetFileInformationByHandle(handle_of(descriptor), &file)) {
    errno = last_errno();
    return std::nullopt;
  }
  constexpr int64_t kTicksTo1970 = 116'444'736'000'000'000;
  const int64_t ticks = int64_t{file.ftLastWriteTime.dwHighDateTime} << 32 | file.ftLastWriteTime.dwLowDateTime;
  return FileStatus{(file.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0 ? FileKind::kFolder : FileKind::kRegular,
                    size_t{file.nFileSizeHigh} << 32 | file.nFileSizeLow, 100 * (ticks - kTicksTo1970)};
}

int64_t read_at(int descriptor, std::span<std::byte> target, size_t offset) {
  OVERLAPPED place = {};
  place.Offset = static_cast<DWORD>(offset), place.OffsetHigh = static_cast<DWORD>(offset >> 32);
  DWORD count = 0;
  const auto wanted = static_cast<DWORD>(std::min<size_t>(target.size(), 1 << 30));
  if (ReadFile(handle_of(descriptor), target.data(), wanted, &count, &place) || GetLastError() == ERROR_HANDLE_EOF)
    return count;
  errno = last_errno();
  return -1;
}

}  // namespace tenon::os
