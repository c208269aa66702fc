#include <CLI/CLI.hpp>
#include <span>

#include "base/address.h"
#include "base/version.h"
#include "command.h"
#include "console.h"
#include "interruption.h"
#include "trace_library.h"

namespace tenon::cli {
namespace {

void declare(CLI::App& parser, const Option& option) {
  if (option.value.empty()) {
    parser.add_flag(option.name)->description(option.help)->group(option.group)->disable_flag_override();
    return;
  }
  const bool positional = !option.name.starts_with('-');
  CLI::Option* declared = parser.add_option(option.name)->description(option.help)->group(option.group);
  declared->type_name(positional ? "" : option.value + (option.repeats ? " ..." : ""));
  declared->required(positional && !option.value.starts_with('['));
  declared->multi_option_policy(option.repeats ? CLI::MultiOptionPolicy::TakeAll : CLI::MultiOptionPolicy::TakeLast);
  if (positional && option.repeats) declared->expected(1, -1)->allow_extra_args();
}

Arguments collect(const CLI::App& parser) {
  Arguments arguments;
  for (const CLI::Option* option : parser.get_options()) {
    if (option->count() > 0) arguments.set(option->get_name(), option->results());
  }
  return arguments;
}

/// Sets `usage` to the words that ask for the fitting help.
int dispatch(int argc, char** argv, std::string& usage) {
  const std::vector<std::string> words(argv, argv + argc);
  if (argc > 0 && words[0].substr(words[0].rfind('/') + 1) == "trtexec") return run_trtexec(words, 1);
  if (argc > 1 && words[1] == "trtexec") return run_trtexec(words, 2);
  const std::vector<Command> commands = {build_command(),     run_command(),     bench_command(),    inspect_command(),
                                         classify_command(),  detect_command(),  segment_command(),  depth_command(),
                                         bevfusion_command(), verify_command(),  quantize_command(), prune_command(),
                                         edit_command(),      profile_command(), explore_command(),  doctor_command(),
                                         operators_command(), trtexec_command(), triton_command()};
  CLI::App program("Compiles ONNX models into engines for NVIDIA GPUs, and runs them.", "tenon");
  program.set_version_flag("--version", format("tenon {}", version()));
  program.require_subcommand(0, 1);
  const Command* chosen = nullptr;
  int parsed = argc;
  for (const Command& command : commands) {
    CLI::App* parser = program.add_subcommand(command.name, command.summary)->group("Commands");
    for (const std::vector<Option>& group : command.options) {
      for (const Option& option : group) declare(*parser, option);
    }
    if (!command.tail.empty()) {
      parser->footer(format("After the options: -- {}", command.tail));
      if (argc > 1 && command.name == argv[1]) parsed = std::find(argv, argv + argc, std::string_view("--")) - argv;
    }
    parser->preparse_callback([&](size_t) {
      chosen = &command;
      usage = format("tenon {} --help", command.name);
    });
  }
  const std::string names = join(commands, ", ", [](const Command& command) { return command.name; });
  try {
    program.parse(parsed, argv);
  } catch (const CLI::CallForVersion& call) {
    print_line(call.what());
    return kDone;
  } catch (const CLI::Success&) {
    print(program.help());
    return kDone;
  } catch (const CLI::ParseError& error) {
    if (chosen == nullptr) wrong_usage("{} is not a command; the commands are {}", quote(argv[1]), names);
    wrong_usage("{}{}", printable(error.what()),
                chosen->tail.empty() ? "" : format(". Put -- before {}", chosen->tail));
  }
  if (chosen == nullptr) wrong_usage("give a command: {}", names);
  Arguments arguments = collect(*program.get_subcommand(chosen->name));
  if (parsed + 1 < argc) arguments.set(chosen->tail, {argv + parsed + 1, argv + argc});
  return chosen->run(arguments);
}

/// A camera's address may be given in any wrong place, and the parser and others quote what they were given.
std::string without_passwords(std::string message, std::span<char*> words) {
  for (const std::string_view word : words) {
    if (!resembles_address(word)) continue;
    const std::string typed = printable(word), shown = printable(without_secrets(word));
    for (size_t at = 0; (at = message.find(typed, at)) != std::string::npos; at += shown.size())
      message.replace(at, typed.size(), shown);
  }
  return message;
}

int run_program(int argc, char** argv) {
  const auto report = [&](const char* message) { report_error(without_passwords(message, {argv, argv + argc})); };
  std::string usage = "tenon --help";
  try {
    load_trace_library_if_needed();
    return dispatch(argc, argv, usage);
  } catch (const UsageError& error) {
    report(error.what());
    notice(format("see `{}`", usage));
    return kWrongUsage;
  } catch (const OutputClosed&) {
    return kFailed;
  } catch (const std::bad_alloc&) {
    report_error("not enough memory. Stop other programs, or use smaller shapes.");
  } catch (const std::exception& error) {
    report(error.what());
  }
  return kFailed;
}

}  // namespace
}  // namespace tenon::cli

int main(int argc, char** argv) {
  using namespace tenon::cli;
  prepare_console();
  const int status = run_program(argc, argv);
  end_if_interrupted();
  return status;
}
