#pragma once

#include <chrono>

namespace tenon {

/// Starts when it is made.
class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  double milliseconds() const { return 1000 * seconds(); }

  /// Adds the time so far to a total, and starts again.
  void lap(double& total_seconds) {
    const Clock::time_point now = Clock::now();
    total_seconds += std::chrono::duration<double>(now - start_).count();
    start_ = now;
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
};

}  // namespace tenon
