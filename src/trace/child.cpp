#include "trace/child.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace tenon::trace {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1, nullptr);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

pid_t spawn(std::vector<std::string> command, const std::map<std::string, std::string>& variables, bool divert_output,
            const sigset_t& mask) {
  std::vector<std::string> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!variables.contains(text.substr(0, text.find('=')))) environment.push_back(text);
  }
  for (const auto& [name, value] : variables) environment.push_back(format("{}={}", name, value));

  // We ignore these for our own sake, which the program would inherit.
  sigset_t restored;
  sigemptyset(&restored);
  for (const int signal : {SIGPIPE, SIGXFSZ}) sigaddset(&restored, signal);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &mask);
  posix_spawnattr_setsigdefault(&attributes, &restored);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (divert_output) posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = -1;
  const int error = posix_spawnp(&child, command.front().c_str(), &actions, &attributes, pointers_to(command).data(),
                                 pointers_to(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (error != 0)
    fail(ErrorCode::kIo, "cannot start {}: {}. {}", quote(command.front()), std::generic_category().message(error),
         error == ENOENT ? "Check its name; a program in this folder needs ./ before it"
                         : "Check that it is a program; put a script's interpreter before it");
  return child;
}

}  // namespace

Supervisor::Supervisor() {
  std::signal(SIGCHLD, SIG_DFL);  // Were it ignored, the program's status would be thrown away.
  sigemptyset(&held_);
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGCHLD})
    sigaddset(&held_, signal);
  sigprocmask(SIG_BLOCK, &held_, &before_);
}

Supervisor::~Supervisor() { sigprocmask(SIG_SETMASK, &before_, nullptr); }

Ending Supervisor::run(const std::vector<std::string>& command, const std::map<std::string, std::string>& variables,
                       bool divert_output) {
  const pid_t child = spawn(command, variables, divert_output, before_);
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t sent = {};
    const int signal = sigwaitinfo(&held_, &sent);
    // A terminal sends Ctrl-C and Ctrl-\ to the program as well.
    const bool has_it = (signal == SIGINT || signal == SIGQUIT) && sent.si_code == SI_KERNEL;
    if (signal > 0 && signal != SIGCHLD && !has_it && sent.si_pid != child) kill(child, signal);
  }
  // What came as the program ended was meant for it, and must not replace its status.
  constexpr timespec kNoWait = {};
  while (sigtimedwait(&held_, nullptr, &kNoWait) > 0) {
  }
  return WIFSIGNALED(status) ? Ending{128 + WTERMSIG(status), WTERMSIG(status)} : Ending{WEXITSTATUS(status)};
}

void end_by(int signal) {
  prctl(PR_SET_DUMPABLE, 0);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
  _exit(128 + signal);
}

}  // namespace tenon::trace
