#include "trace/child.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <system_error>

#include "base/error.h"

namespace tenon::trace {
namespace {

Process start_in_our_place(const ProcessRequest& request) {
  try {
    return Process(request);
  } catch (const std::system_error& error) {
    fail(ErrorCode::kIo, "cannot start {}: {}. {}", quote(request.words.front()), error.code().message(),
         error.code() == std::errc::no_such_file_or_directory
             ? "Check its name; a program in this folder needs ./ before it"
             : "Check that it is a program; put a script's interpreter before it");
  }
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
  ProcessRequest request = {.words = command,
                            .input = Wire::kOurs,
                            .output = divert_output ? Wire::kOurErrors : Wire::kOurs,
                            .errors = Wire::kOurs,
                            .variables = variables};
  for (int signal = 1; signal < NSIG; ++signal)
    if (sigismember(&before_, signal) == 1) request.held_signals.push_back(signal);
  Process child = start_in_our_place(request);
  while (!child.has_ended()) {
    siginfo_t sent = {};
    const int signal = sigwaitinfo(&held_, &sent);
    // A terminal sends Ctrl-C and Ctrl-\ to the program as well.
    const bool has_it = (signal == SIGINT || signal == SIGQUIT) && sent.si_code == SI_KERNEL;
    if (signal > 0 && signal != SIGCHLD && !has_it && sent.si_pid != child.id()) child.send(signal);
  }
  // What came as the program ended was meant for it, and must not replace its status.
  constexpr timespec kNoWait = {};
  while (sigtimedwait(&held_, nullptr, &kNoWait) > 0) {
  }
  return child.wait().value();
}

void end_by(int signal) {
  prctl(PR_SET_DUMPABLE, 0);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
  _exit(128 + signal);
}

}  // namespace tenon::trace
