// A recording's events, one by one, for other tools. Times are microseconds from the first event.
#pragma once

#include "base/file.h"
#include "trace/recording.h"

namespace tenon::trace {

void write_csv(Recording& recording, AtomicFile& file);
/// In the Trace Event format, which Perfetto and Chrome open.
void write_chrome_trace(Recording& recording, AtomicFile& file);

}  // namespace tenon::trace
