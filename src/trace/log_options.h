// The options file of the command-line profiler that CUDA once had.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace tenon::trace {

struct LogOptions {
  /// The options that add columns, in lower case.
  std::set<std::string, std::less<>> columns;
  bool csv = false;
  bool enabled_on_start = true;
  /// Of what cannot be served. Each is one printable line.
  std::vector<std::string> warnings;
};

LogOptions parse_log_options(std::string_view text);
/// From the variables and the file that they name. Whatever is wrong becomes a warning.
LogOptions log_options_from_environment();

}  // namespace tenon::trace
