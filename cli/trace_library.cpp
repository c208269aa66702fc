#include "trace_library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "console.h"
#include "driver/profiler.h"
#include "trace/sink.h"

namespace tenon::cli {
namespace {

[[noreturn]] void fail_to_write(const std::string& folder, int error) {
  fail(ErrorCode::kIo, "cannot write in {}: {}. Set TMPDIR to a folder with room", quote(folder),
       std::generic_category().message(error));
}

}  // namespace

TraceFolder::TraceFolder() {
  const char* chosen = std::getenv("TMPDIR");
  const std::string parent = std::filesystem::absolute(chosen != nullptr && *chosen != '\0' ? chosen : "/tmp");
  path_ = parent + "/tenon-trace-XXXXXX";
  if (mkdtemp(path_.data()) == nullptr) fail_to_write(parent, errno);
  library_ = format("{}/{}", path_, kTraceLibrary);
  if (struct statvfs disk = {}; statvfs(path_.c_str(), &disk) == 0 && (disk.f_flag & ST_NOEXEC) != 0) {
    memory_file_ = memfd_create(kTraceLibrary, MFD_CLOEXEC);
    library_ = format("/proc/{}/fd/{}", getpid(), memory_file_);
  }
  if (const int error = trace::write_to(library_, trace_library_bytes(), O_CREAT); error != 0) {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
    fail_to_write(parent, error);
  }
}

TraceFolder::~TraceFolder() {
  if (memory_file_ >= 0) close(memory_file_);
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void load_trace_library_if_needed() {
  if (!needs_trace_library()) return;
  try {
    if (dlopen(TraceFolder().library().c_str(), RTLD_NOW) == nullptr) notice(dlerror());
  } catch (const Error& error) {
    notice(error.what());
  }
}

}  // namespace tenon::cli
