#include "driver/profiler.h"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

#include "base/format.h"

namespace tenon {
namespace {

void* open_trace_library() {
  if (void* loaded = dlopen(kTraceLibrary, RTLD_NOW | RTLD_NOLOAD)) return loaded;
  Dl_info own = {};
  const std::string path = dladdr(reinterpret_cast<void*>(&open_trace_library), &own) != 0 ? own.dli_fname : "";
  if (const size_t slash = path.rfind('/'); slash != std::string::npos)
    if (void* beside = dlopen((path.substr(0, slash + 1) + kTraceLibrary).c_str(), RTLD_NOW)) return beside;
  return dlopen(kTraceLibrary, RTLD_NOW);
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
  if (void* start = library != nullptr ? dlsym(library, "InitializeInjection") : nullptr) {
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
