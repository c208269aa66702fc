#include "console.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <system_error>

#include "base/error.h"
#include "command.h"
#include "io/text.h"

namespace tenon::cli {
namespace {

/// Zero, or the error's number.
int write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(descriptor, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd ready{.fd = descriptor, .events = POLLOUT};
      poll(&ready, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

constexpr std::string_view kEraseLine = "\r\x1b[K";

/// Messages may have several lines. What they quote is already printable, but a library's text may not be.
void write_message(std::string_view prefix, std::string_view message) {
  std::string text = format("{}{}", can_redraw() ? kEraseLine : "", prefix);
  do {
    const std::string_view line = message.substr(0, message.find('\n'));
    text += printable(line) + '\n';
    message.remove_prefix(std::min(line.size() + 1, message.size()));
  } while (!message.empty());
  write_all(STDERR_FILENO, text);
}

/// Files are mapped, so one that shrinks while it is in use raises SIGBUS.
void report_lost_file(int) {
  write_all(STDERR_FILENO,
            "tenon: error: a file was cut short, or its disk failed, while it was being read. Try again.\n");
  _exit(kFailed);
}

size_t characters_in(std::string_view text) { return character_boundaries(text).size() - 1; }

}  // namespace

bool can_redraw() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

void prepare_console() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGBUS, report_lost_file);
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // Takes the lowest free number, and being read-only still fails every write.
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

void print(std::string_view text) {
  const int error = write_all(STDOUT_FILENO, text);
  if (error == EPIPE) throw OutputClosed();
  if (error == 0) return;
  fail(ErrorCode::kIo, "cannot write to standard output: {}. Send it to a terminal, a pipe or a disk with room.",
       error == EBADF ? "it is closed" : std::generic_category().message(error));
}

void print_line(std::string_view text) { print(format("{}\n", text)); }

void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view indent) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], characters_in(printable(row[i])));
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = printable(row[i]);
      if (widths[i] > 0) line += cell + std::string(widths[i] - characters_in(cell) + 2, ' ');
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  print(text);
}

void notice(std::string_view message) { write_message("tenon: ", message); }
void print_error_line(std::string_view text) { write_message("", text); }
void report_error(std::string_view message) { write_message("tenon: error: ", message); }

void Progress::operator()(std::string_view title, int done, int total) {
  if (!can_redraw()) {
    if (title != title_) notice(total > 1 ? format("{} ({})", title, total) : std::string(title));
    title_ = title;
    return;
  }
  std::string line;
  if (done < total) {
    constexpr int64_t kBarWidth = 30;
    line = format("{} [{:<{}}] {}/{}", title, std::string(kBarWidth * std::max(done, 0) / std::max(total, 1), '#'),
                  kBarWidth, done, total);
  }
  show_status(std::move(line));
}

void show_status(std::string line) {
  // A line that wraps cannot be erased.
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) line = line.substr(0, size.ws_col - 1);
  // The cursor returns to the start, so that whatever is printed next replaces the bar.
  write_all(STDERR_FILENO, format("{}{}\r", kEraseLine, line));
}

}  // namespace tenon::cli
