#include "trace_library.h"

asm(".pushsection .rodata\n"
    "tenon_trace_library_start:\n"
    ".incbin \"" TENON_TRACE_LIBRARY
    "\"\n"
    "tenon_trace_library_end:\n"
    ".popsection");

extern "C" __attribute__((visibility("hidden"))) const char tenon_trace_library_start[];
extern "C" __attribute__((visibility("hidden"))) const char tenon_trace_library_end[];

std::string_view tenon::cli::trace_library_bytes() {
  return {&tenon_trace_library_start[0], &tenon_trace_library_end[0]};
}
