#include "trace/log_options.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "driver/profiler.h"
#include "io/text.h"

namespace tenon::trace {
namespace {

constexpr auto kColumnOptions = std::to_array<std::string_view>(
    {"timestamp", "gpustarttimestamp", "gpuendtimestamp", "gridsize", "gridsize3d", "threadblocksize",
     "dynsmemperblock", "stasmemperblock", "regperthread", "streamid", "localblocksize", "cacheconfigexecuted",
     "cacheconfigrequested", "memtransfersize", "memtransferdir", "memtransferhostmemtype"});
constexpr size_t kMostWarnings = 100;

void warn(LogOptions& options, std::string warning) {
  if (options.warnings.size() == kMostWarnings) warning = "more options are ignored. Check that this is the right file";
  if (options.warnings.size() <= kMostWarnings && std::ranges::count(options.warnings, warning) == 0)
    options.warnings.push_back(std::move(warning));
}

std::vector<std::string> words_of(std::string_view line) {
  std::vector<std::string> words;
  for (const std::string_view word : split(line.substr(0, line.find('#')), " \t,;="))
    if (!word.empty()) words.push_back(lower_case(word));
  return words;
}

void read_line(std::string_view line, LogOptions& options) {
  const std::vector<std::string> words = words_of(line);
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    const auto take_value = [&] { return ++i < words.size() ? words[i] : std::string(); };
    if (std::ranges::count(kColumnOptions, word) > 0) {
      options.columns.insert(word);
    } else if (word == "enableonstart") {
      const std::string value = take_value();
      if (value == "0" || value == "1")
        options.enabled_on_start = value == "1";
      else
        warn(options, format("enableonstart is ignored: it takes 0 or 1, not {}", quote(value)));
    } else if (word == "profilelogformat") {
      const std::string value = take_value();
      if (value == "csv" || value == "kvp")
        options.csv = value == "csv";
      else
        warn(options, format("profilelogformat is ignored: it takes CSV or KVP, not {}", quote(value)));
    } else if (word != "conckerneltrace") {  // Kernels always stay concurrent.
      warn(options, format("the option {} is ignored: it is unknown, or is for hardware counters, which Nsight Compute "
                           "reads",
                           quote(word)));
    }
  }
}

}  // namespace

LogOptions parse_log_options(std::string_view text) {
  LogOptions options;
  for (const std::string_view line : split(text, "\r\n")) read_line(line, options);
  return options;
}

LogOptions log_options_from_environment() {
  LogOptions options;
  if (const std::string path = profile_variable("_CONFIG"); !path.empty()) {
    try {
      options = parse_log_options(read_text_or_blank(path, "profiler's options file"));
    } catch (const Error& error) {
      warn(options, error.what());
    }
  }
  options.csv |= profile_switch("_CSV");
  return options;
}

}  // namespace tenon::trace
