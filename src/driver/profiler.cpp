#include "driver/profiler.h"

#include <cstdio>
#include <cstdlib>

#include "base/format.h"
#include "base/os.h"

namespace tenon {
namespace {

void* open_trace_library() {
  if (void* loaded = os::loaded_library(kTraceLibrary)) return loaded;
  if (void* beside = os::open_library(os::own_folder() + kTraceLibrary)) return beside;
  return os::open_library(kTraceLibrary);
}

}  // namespace

std::string profile_variable(std::string_view suffix) {
  for (const char* family : {"COMPUTE", "CUDA"}) {
    const char* value = std::getenv(format("{}_PROFILE{}", family, suffix).c_str());
    if (value != nullptr && *value != '\0') return value;
  }
  return "";
}

bool profile_switch(std::string_view suffix) {
  return profile_variable(suffix).find_first_not_of("0 \t\r\n") != std::string::npos;
}

bool needs_trace_library() {
  const char* tool = std::getenv(kInjectionVariable);
  return profile_switch("") && (tool == nullptr || *tool == '\0');
}

void attach_trace_library() {
  if (!needs_trace_library()) return;
  void* library = open_trace_library();
  if (void* start = library != nullptr ? os::symbol_in(library, "InitializeInjection") : nullptr) {
    reinterpret_cast<int (*)()>(start)();
    return;
  }
  // The one thing that the runtime prints: a profiler's absence must neither stop an application nor go unsaid.
  std::fprintf(stderr,
               "tenon: CUDA_PROFILE is set, but no log is written without %s. Put it beside Tenon's runtime library, "
               "or run the program under `tenon profile`.\n",
               kTraceLibrary);
}

}  // namespace tenon
