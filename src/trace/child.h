#pragma once

#include <csignal>
#include <map>
#include <string>
#include <vector>

#include "platform/process.h"

namespace tenon::trace {

/// Runs a program in our place. While this lives, the signals that would end us are held back, so that there is time to
/// report and to clean up. The process must have only one thread.
class Supervisor {
 public:
  Supervisor();
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor();

  /// Looks for the program as a shell would, adds `variables` to its environment, passes our signals on to it, and
  /// waits. With `divert_output`, its standard output goes to our standard error. Throws if it cannot start.
  Ending run(const std::vector<std::string>& command, const std::map<std::string, std::string>& variables,
             bool divert_output);

 private:
  sigset_t held_ = {};
  sigset_t before_ = {};
};

/// Ends this process by `signal`, without a core dump that could replace the program's.
[[noreturn]] void end_by(int signal);

}  // namespace tenon::trace
