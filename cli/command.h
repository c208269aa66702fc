// What a command is. Only main.cpp knows the library that parses the arguments.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "api/option_error.h"

namespace tenon::cli {

constexpr int kDone = 0;
constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;
/// The program then ends by the signal that came, as shells expect.
constexpr int kInterrupted = 130;

struct Option {
  std::string name;  ///< Such as "--json" or "-o,--output"; a positional argument has no dashes.
  std::string
      value;  ///< What the help calls its value. Empty for a switch, and in brackets for an optional positional.
  std::string help;
  bool repeats = false;
  std::string group = "Options";
};

/// What was given, by each option's last name.
class Arguments {
 public:
  void set(const std::string& name, std::vector<std::string> values) { given_[name] = std::move(values); }
  bool has(const std::string& name) const { return given_.contains(name); }
  std::vector<std::string> all(const std::string& name) const {
    return has(name) ? given_.at(name) : std::vector<std::string>();
  }
  std::optional<std::string> get(const std::string& name) const {
    return has(name) ? std::optional(given_.at(name).back()) : std::nullopt;
  }

 private:
  std::map<std::string, std::vector<std::string>> given_;
};

struct Command {
  std::string name;
  std::string summary;
  std::vector<std::vector<Option>> options;
  int (*run)(const Arguments&);  ///< Gives the exit status.
  /// If it is not empty, the words after "--" are given, untouched, under this name.
  std::string tail;
};

/// A command line that is wrong in itself, or for the kind of file that it names.
using UsageError = OptionError;

template <class... Args>
[[noreturn]] void wrong_usage(fmt::format_string<Args...> text, Args&&... arguments) {
  throw UsageError(format_packed(text, fmt::make_format_args(arguments...)));
}

Command build_command();
Command run_command();
Command bench_command();
Command explore_command();
Command trtexec_command();
Command inspect_command();
Command classify_command();
Command detect_command();
Command segment_command();
Command depth_command();
Command bevfusion_command();
Command verify_command();
Command quantize_command();
Command prune_command();
Command edit_command();
Command profile_command();
Command doctor_command();
Command operators_command();
Command triton_command();

/// trtexec's flags have a syntax of their own. They start at `command[first_flag]`.
int run_trtexec(const std::vector<std::string>& command, size_t first_flag);

}  // namespace tenon::cli
