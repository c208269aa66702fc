#include "interruption.h"

#include <atomic>
#include <csignal>
#include <ctime>

namespace tenon::cli {
namespace {

/// `timeout` sends its signal twice, and a closing terminal may.
constexpr time_t kEchoSeconds = 2;

// A signal handler can reach nothing but a global.
std::atomic<int> first_signal = 0;
std::atomic<time_t> first_signal_time = 0;

void end_by_signal(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void on_interruption(int signal) {
  const time_t now = std::time(nullptr);
  time_t before = 0;
  if (first_signal_time.compare_exchange_strong(before, now)) {
    first_signal = signal;
  } else if (signal == SIGINT || now - before >= kEchoSeconds) {
    end_by_signal(signal);
  }
}

}  // namespace

void watch_for_interruption() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action = {};
    // As under nohup, or in the background of a script.
    if (sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN) continue;
    action.sa_handler = on_interruption;
    action.sa_flags = SA_RESTART;
    sigaction(signal, &action, nullptr);
  }
}

int interrupting_signal() { return first_signal; }

void end_if_interrupted() {
  if (first_signal != 0) end_by_signal(first_signal);
}

}  // namespace tenon::cli
