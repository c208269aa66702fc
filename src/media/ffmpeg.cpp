#include "media/ffmpeg.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <system_error>

#include "base/error.h"
#include "io/text.h"

namespace tenon {
namespace {

constexpr int kPollMilliseconds = 20;
constexpr size_t kKeptComplaintBytes = 2048;
constexpr size_t kShownComplaints = 2;

void close_if_open(int& descriptor) {
  if (descriptor >= 0) close(descriptor);
  descriptor = -1;
}

/// Zero, or the error's number.
int spawn(pid_t& process, std::vector<std::string> words, int data, bool is_input, int errors) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, data, is_input ? STDIN_FILENO : STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, is_input ? STDOUT_FILENO : STDIN_FILENO, "/dev/null", O_RDWR, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int error = posix_spawnp(&process, pointers[0], &actions, &attributes, pointers.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

}  // namespace

Ffmpeg::Ffmpeg(const std::vector<std::string>& arguments, Flow flow, std::string_view purpose) {
  const char* chosen = std::getenv("TENON_FFMPEG");
  std::vector<std::string> words = {chosen != nullptr && *chosen != '\0' ? chosen : "ffmpeg", "-nostdin", "-loglevel",
                                    "error"};
  words.insert(words.end(), arguments.begin(), arguments.end());
  // Sockets, since writing to a pipe whose reader has gone would raise SIGPIPE in the application.
  std::array data = {-1, -1};
  std::array errors = {-1, -1};
  const bool connected = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, data.data()) == 0 &&
                         socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, errors.data()) == 0;
  const int error = connected ? spawn(process_, words, data[1], flow == Flow::kToIt, errors[1]) : errno;
  data_ = data[0];
  errors_ = errors[0];
  close_if_open(data[1]);
  close_if_open(errors[1]);
  if (error == 0) return;
  close_ends();
  fail(error == ENOENT ? ErrorCode::kUnsupported : ErrorCode::kIo,
       "{} needs FFmpeg, and {} did not start: {}. Install it, as with `apt install ffmpeg`, or point TENON_FFMPEG at "
       "it.",
       purpose, quote(words[0]), std::generic_category().message(error));
}

Ffmpeg::~Ffmpeg() {
  if (process_ > 0) kill(process_, SIGKILL);
  close_ends();
  if (process_ > 0) wait();
}

void Ffmpeg::close_ends() {
  close_if_open(data_);
  close_if_open(errors_);
}

void Ffmpeg::gather_complaints() {
  std::array<char, kKeptComplaintBytes> text{};
  const ssize_t length = read(errors_, text.data(), text.size());
  if (length == 0 || (length < 0 && errno != EINTR)) close_if_open(errors_);
  if (length > 0) complaints_.append(text.data(), length);
  if (complaints_.size() > kKeptComplaintBytes) complaints_.erase(0, complaints_.size() - kKeptComplaintBytes);
}

bool Ffmpeg::await(short events) {
  std::array<pollfd, 2> ends = {{{.fd = data_, .events = events}, {.fd = errors_, .events = POLLIN}}};
  if (poll(ends.data(), ends.size(), kPollMilliseconds) <= 0) return false;
  if (ends[1].revents != 0) gather_complaints();
  return ends[0].revents != 0;
}

std::optional<size_t> Ffmpeg::read_some(std::span<std::byte> bytes) {
  if (!await(POLLIN)) return std::nullopt;
  const ssize_t length = recv(data_, bytes.data(), bytes.size(), MSG_DONTWAIT);
  if (length < 0 && (errno == EINTR || errno == EAGAIN)) return std::nullopt;
  return std::max<ssize_t>(length, 0);
}

bool Ffmpeg::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    if (!await(POLLOUT)) continue;
    const ssize_t length = send(data_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (length < 0 && errno != EINTR && errno != EAGAIN) return false;
    if (length > 0) bytes = bytes.subspan(length);
  }
  return true;
}

bool Ffmpeg::wait() {
  if (process_ <= 0) return false;
  close_if_open(data_);
  while (errors_ >= 0) gather_complaints();
  int status = 0;
  pid_t ended = -1;
  do {
    ended = waitpid(process_, &status, 0);
  } while (ended < 0 && errno == EINTR);
  process_ = -1;
  // An application that ignores SIGCHLD leaves us no status.
  return ended < 0 ? complaints_.empty() : WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

std::string Ffmpeg::complaints() const {
  std::vector<std::string_view> lines = split(complaints_, "\r\n");
  std::erase(lines, std::string_view());
  return join(std::span(lines).last(std::min(lines.size(), kShownComplaints)), "; ", [](std::string_view line) {
    // Without the "[mov @ 0x55d0] " that names a part of FFmpeg.
    const size_t end = line.starts_with('[') ? line.find("] ") : std::string_view::npos;
    return std::string(end == std::string_view::npos ? line : line.substr(end + 2));
  });
}

}  // namespace tenon
