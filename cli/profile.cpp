#include <algorithm>
#include <cstring>

#include "console.h"
#include "driver/profiler.h"
#include "pipeline/output_paths.h"
#include "platform/nvidia_libraries.h"
#include "profile_report.h"
#include "trace/exports.h"
#include "trace_library.h"
#include "values.h"

namespace tenon::cli {
namespace {

constexpr const char* kProgram = "PROGRAM ARGS...";

std::map<std::string, std::string> variables_for(const Arguments& arguments, const TraceFolder& folder) {
  std::map<std::string, std::string> variables = {{kInjectionVariable, folder.library()},
                                                  {trace::kSpoolVariable, folder.path()},
                                                  {trace::kFoldersVariable, join(platform::nvidia_folders(), ":")}};
  if (arguments.has("--paused")) variables.emplace(trace::kPausedVariable, "1");
  if (arguments.has("--host"))
    variables.insert({{trace::kHostVariable, "1"}, {"NVTX_INJECTION64_PATH", folder.library()}});
  return variables;
}

void check_profile_outputs(const Arguments& arguments, const std::vector<std::string>& command) {
  check_outputs_differ(arguments, {"--csv", "--trace"});
  for (const char* option : {"--csv", "--trace"})
    if (const auto path = arguments.get(option)) check_not_among(*path, command);
}

/// Says what the trace lacks. False if some process could not be traced.
bool account_for(const trace::Recording& recording, const Arguments& arguments, ProfileResult& result) {
  bool traced = true;
  for (const trace::TracedProcess& process : recording.processes()) {
    const trace::SpoolHeader& header = process.header;
    const auto warn = [&](std::string_view text) {
      result.warnings.push_back(format("process {} ({}): {}", header.process, printable(header.program.data()), text));
    };
    std::ranges::for_each(process.failures, warn);
    traced &= process.failures.empty();
    result.lost += header.lost;
    if (header.write_error != 0)
      warn(format("{} records could not be saved: {}. Set TMPDIR to a folder with room", header.lost,
                  std::generic_category().message(header.write_error)));
    else if (header.lost > 0)
      warn(format("{} records are lost: CUPTI dropped them, or the GPU had not done their work when the process ended",
                  header.lost));
    if (header.finished == 0 && process.failures.empty())
      warn("it ended abruptly or still runs, so its last records may be missing");
  }
  if (result.processes == 0)
    result.warnings.emplace_back("the program never used CUDA, so there is nothing to report");
  else if (traced && result.summary.gpus.empty())
    result.warnings.push_back(
        format("the program started CUDA, but no kernel or copy was recorded{}",
               arguments.has("--paused") ? ". With --paused it must call cudaProfilerStart" : ""));
  if (result.ending.signal != 0)
    result.warnings.push_back(
        format("the program was ended by signal {} ({})", result.ending.signal, strsignal(result.ending.signal)));
  return traced;
}

Ending run_traced(const Arguments& arguments) {
  const std::vector<std::string> command = arguments.all(kProgram);
  const int top = count_from(arguments, "--top", 20, 1'000'000);
  check_profile_outputs(arguments, command);
  trace::Supervisor supervisor;
  // Opened first, so that a wrong path does not cost a long run.
  std::optional<AtomicFile> csv, chrome;
  if (const auto path = arguments.get("--csv")) csv.emplace(*path);
  if (const auto path = arguments.get("--trace")) chrome.emplace(*path);
  const TraceFolder folder;

  ProfileResult result;
  result.ending = supervisor.run(command, variables_for(arguments, folder), arguments.has("--json"));
  trace::Recording recording(folder.path());
  result.processes = recording.processes().size();
  result.summary = trace::summarize(recording);
  bool succeeded = account_for(recording, arguments, result);
  const auto save = [&](std::optional<AtomicFile>& file, auto write) {
    try {
      if (file) write(recording, *file), file->commit();
    } catch (const Error& error) {
      result.warnings.emplace_back(error.what());
      succeeded = false;
    }
  };
  // A run that could not be traced leaves an earlier one's files alone.
  if (succeeded || !result.summary.totals.empty()) save(csv, trace::write_csv), save(chrome, trace::write_chrome_trace);

  if (arguments.has("--json"))
    print_profile_json(result);
  else
    print_profile(result, top);
  std::ranges::for_each(result.warnings, notice);
  if (!succeeded && result.ending.status == kDone) result.ending.status = kFailed;
  return result.ending;
}

int profile(const Arguments& arguments) {
  if (const auto path = arguments.get("--save-library")) {
    AtomicFile file(*path);
    file.write(trace_library_bytes());
    file.commit();
    if (!arguments.has(kProgram)) return kDone;
  }
  if (!arguments.has(kProgram)) wrong_usage("give a program after --, as in `tenon profile -- python train.py`");
  const Ending ending = run_traced(arguments);
  if (ending.signal != 0) trace::end_by(ending.signal);
  return ending.status;
}

}  // namespace

Command profile_command() {
  return {"profile",
          "Trace the kernels and copies of any CUDA program",
          {{{"--csv", "FILE", "Write every event as a row"},
            {"--trace", "FILE", "Write a Chrome trace, for Perfetto"},
            {"--top", "N", "The rows in each table of the summary (default: 20)"},
            {"--host", "", "Also trace CUDA calls and NVTX ranges, which slows each launch"},
            {"--paused", "", "Record only after the program calls cudaProfilerStart"},
            {"--save-library", "FILE", "Write the trace library, for use through CUDA_INJECTION64_PATH"},
            {"--json", "", "Report as JSON, and send the program's output to standard error"}}},
          profile,
          kProgram};
}

}  // namespace tenon::cli
