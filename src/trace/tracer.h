// The trace library's work inside a traced process.
#pragma once

namespace tenon::trace {

/// Starts tracing as the variables ask, the first time that it is called. What goes wrong is told to the log or to
/// `tenon profile`, and the program goes on.
void start_tracing() noexcept;

/// Hands one user of NVTX to CUPTI. Gives zero if that cannot be done.
int start_nvtx(void* get_export_table) noexcept;

}  // namespace tenon::trace
