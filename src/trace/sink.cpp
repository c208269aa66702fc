#include "trace/sink.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

namespace tenon::trace {

int write_to(const std::string& path, std::string_view bytes, int open_flags, int64_t offset) {
  // Opened anew, a stream that goes to a file would have a position of its own, and the program would write over us.
  const int stream = path == "/dev/stdout" ? STDOUT_FILENO : path == "/dev/stderr" ? STDERR_FILENO : -1;
  const int flags = O_WRONLY | O_CLOEXEC | O_NOCTTY | open_flags | (offset < 0 ? O_APPEND : 0);
  const int file = stream >= 0 ? fcntl(stream, F_DUPFD_CLOEXEC, 0) : open(path.c_str(), flags, 0666);
  if (file < 0) return errno;
  int error = offset >= 0 && lseek(file, offset, SEEK_SET) < 0 ? errno : 0;
  while (error == 0 && !bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written > 0)
      bytes.remove_prefix(written);
    else if (written == 0 || errno != EINTR)
      error = written == 0 ? ENOSPC : errno;
  }
  close(file);
  return error;
}

}  // namespace tenon::trace
