#include "platform/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <system_error>
#include <tuple>

#include "base/format.h"

namespace tenon {
namespace {

[[noreturn]] void throw_system_error(int error) { throw std::system_error(error, std::generic_category()); }

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1, nullptr);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

std::vector<std::string> environment_with(const std::map<std::string, std::string>& variables) {
  std::vector<std::string> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!variables.contains(text.substr(0, text.find('=')))) environment.push_back(text);
  }
  for (const auto& [name, value] : variables) environment.push_back(format("{}={}", name, value));
  return environment;
}

sigset_t set_of(const std::vector<int>& signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

}  // namespace

CarriedProgram::CarriedProgram(std::string_view bytes) : handle_(memfd_create("tenon", MFD_CLOEXEC)) {
  if (handle_ < 0) throw_system_error(errno);
  if (write(handle_, bytes.data(), bytes.size()) == std::ssize(bytes)) return;
  close(handle_);
  throw_system_error(ENOSPC);
}

CarriedProgram::~CarriedProgram() { close(handle_); }

std::string CarriedProgram::path() const { return format("/proc/self/fd/{}", handle_); }

Process::Process(const ProcessRequest& request) {
  const std::array wires = {request.input, request.output, request.errors};
  std::array<Channel, 3> theirs;
  for (size_t stream = 0; stream < wires.size(); ++stream)
    if (wires[stream] == Wire::kChannel) std::tie(channels_[stream], theirs[stream]) = Channel::pair();
  std::vector<std::string> words = request.words, environment = environment_with(request.variables);
  const std::vector<char*> word_pointers = pointers_to(words), variable_pointers = pointers_to(environment);
  const std::string program = request.carried != nullptr ? request.carried->path() : words.front();
  // Tenon's program and Python ignore these two for their own sake, which the child would inherit.
  const sigset_t restored = set_of({SIGPIPE, SIGXFSZ}), held = set_of(request.held_signals);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int stream = 0; stream < std::ssize(wires); ++stream) {
    if (wires[stream] == Wire::kNothing) posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_RDWR, 0);
    if (wires[stream] == Wire::kChannel) posix_spawn_file_actions_adddup2(&actions, theirs[stream].handle(), stream);
    if (wires[stream] == Wire::kOurErrors) posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, stream);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &held);
  posix_spawnattr_setsigdefault(&attributes, &restored);
  const int group = request.hears_terminal ? 0 : POSIX_SPAWN_SETPGROUP;
  posix_spawnattr_setflags(&attributes, static_cast<short>(POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | group));
  const int error =
      posix_spawnp(&id_, program.c_str(), &actions, &attributes, word_pointers.data(), variable_pointers.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw_system_error(error);
  is_running_ = true;
}

Process::~Process() {
  if (!has_ended()) send(SIGKILL);
  wait();
}

std::optional<std::string> Process::run_apart(const std::function<std::string()>& work, std::chrono::seconds longest) {
  Process child;
  Channel theirs;
  std::tie(child.output(), theirs) = Channel::pair();
  child.id_ = fork();
  if (child.id_ < 0) throw_system_error(errno);
  if (child.id_ == 0) {
    prctl(PR_SET_DUMPABLE, 0);
    alarm(static_cast<unsigned>(longest.count()));  // In case we are killed first.
    const int nowhere = open("/dev/null", O_WRONLY);
    dup2(nowhere, STDOUT_FILENO), dup2(nowhere, STDERR_FILENO);
    // The last byte tells an answer from an early exit.
    const std::string answer = [&]() noexcept { return work() + '.'; }();
    _exit(write(theirs.handle(), answer.data(), answer.size()) == std::ssize(answer) ? 0 : 1);
  }
  child.is_running_ = true;
  theirs = {};
  std::string answer;
  for (const auto deadline = std::chrono::steady_clock::now() + longest; std::chrono::steady_clock::now() < deadline;) {
    Channel::await({{child.output()}}, std::chrono::milliseconds(100));
    std::array<char, 4096> part = {};
    const std::optional<size_t> length = child.output().read_some(std::as_writable_bytes(std::span(part)));
    if (length == 0U) return answer.empty() ? std::nullopt : std::optional(answer.substr(0, answer.size() - 1));
    answer.append(part.data(), length.value_or(0));
  }
  return std::nullopt;
}

void Process::send(int signal) const {
  if (is_running_) kill(id_, signal);
}

void Process::collect(int flags) {
  int status = 0;
  const pid_t ended = waitpid(id_, &status, flags);
  if (ended == 0 || (ended < 0 && errno == EINTR)) return;
  is_running_ = false;
  if (ended < 0) return;
  ending_ = WIFSIGNALED(status) ? Ending{128 + WTERMSIG(status), WTERMSIG(status)} : Ending{WEXITSTATUS(status)};
}

bool Process::has_ended() {
  if (is_running_) collect(WNOHANG);
  return !is_running_;
}

std::optional<Ending> Process::wait() {
  while (is_running_) collect(0);
  return ending_;
}

}  // namespace tenon
