#include "trtexec/trtexec.h"

#include <algorithm>
#include <ctime>

#include "base/version.h"
#include "command.h"
#include "console.h"

namespace tenon::cli {
namespace {

/// As trtexec has it: warnings and errors on standard error, and the rest on standard output.
void log_lines(char severity, std::string_view message) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%m/%d/%Y-%H:%M:%S", localtime_r(&now, &local));
  for (size_t start = 0; start <= message.size();) {
    const std::string_view line = message.substr(start, message.find('\n', start) - start);
    const std::string text = format("[{}] [{}] {}", stamp.data(), severity, printable(line));
    (severity == 'W' || severity == 'E' ? print_error_line : print_line)(text);
    start += line.size() + 1;
  }
}

void run_words(const std::vector<std::string>& words) {
  const trtexec::Log log = {std::bind_front(log_lines, 'I'), std::bind_front(log_lines, 'W')};
  log.info(
      format("This is Tenon {}, not TensorRT. It takes trtexec's flags, and only Tenon runs its engines.", version()));
  const trtexec::Options options = trtexec::parse_options(words);
  if (options.has("help")) return print(trtexec::help_text());
  BuildEnvironment environment = {.notice = log.warning};
  if (options.has("verbose")) {
    environment.progress = [](std::string_view title, int done, int total) {
      log_lines('V', format("{}: {} of {}", title, done, total));
    };
  }
  trtexec::execute(options, std::move(environment), log);
}

}  // namespace

int run_trtexec(const std::vector<std::string>& command, size_t first_flag) {
  const auto verdict = [&](std::string_view word) {
    print_line(format("&&&& {} TensorRT.trtexec [Tenon v{}] # {}", word, version(), join(command, " ", printable)));
  };
  verdict("RUNNING");
  try {
    run_words({command.begin() + static_cast<ptrdiff_t>(first_flag), command.end()});
    verdict("PASSED");
    return kDone;
  } catch (const OutputClosed&) {
    throw;
  } catch (const std::bad_alloc&) {
    log_lines('E', "not enough memory. Stop other programs, or use smaller shapes.");
  } catch (const std::exception& error) {
    log_lines('E', error.what());
  }
  verdict("FAILED");
  return kFailed;
}

Command trtexec_command() {
  // Its flags follow trtexec's syntax, so they go to `run_trtexec` unparsed. This is its line in the help.
  return {"trtexec", "Build and time an engine with the flags of TensorRT's trtexec", {}, [](const Arguments&) {
            return run_trtexec({"tenon", "trtexec"}, 2);
          }};
}

}  // namespace tenon::cli
