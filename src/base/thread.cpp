#include "base/thread.h"

#include <system_error>

#include "base/error.h"

namespace tenon {

std::thread start_thread(std::function<void()> work, std::string_view to_need_fewer) {
  try {
    return std::thread(std::move(work));
  } catch (const std::system_error& error) {
    fail(ErrorCode::kOutOfMemory,
         "cannot start a thread: {}. {}, or raise the limits on memory and processes (ulimit -v, ulimit -u).",
         error.code().message(), to_need_fewer);
  }
}

}  // namespace tenon
