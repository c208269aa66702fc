// The variables of the command-line profiler that CUDA once had. The trace library does its work.
#pragma once

#include <string>
#include <string_view>

namespace tenon {

constexpr const char* kTraceLibrary = "libtenon_trace.so";
/// The driver loads the library that this names.
constexpr const char* kInjectionVariable = "CUDA_INJECTION64_PATH";

/// The value of COMPUTE_PROFILE or else CUDA_PROFILE, with `suffix` on the name. Empty if neither is set.
std::string profile_variable(std::string_view suffix);
/// Whether that is set, and not to 0.
bool profile_switch(std::string_view suffix);

/// Whether the old log is asked for, and the driver is not about to load a tool anyway.
bool needs_trace_library();
/// Starts the trace library if it is needed: one that is loaded, or beside this code's file, or on the loader's path.
/// Call it before cuInit.
void attach_trace_library();

}  // namespace tenon
