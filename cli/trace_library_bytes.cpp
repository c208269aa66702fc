#include "base/carried_file.h"
#include "trace_library.h"

TENON_CARRY_FILE(trace_library, TENON_TRACE_LIBRARY)

std::string_view tenon::cli::trace_library_bytes() { return bytes_of_trace_library(); }
