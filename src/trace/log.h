#pragma once

#include <memory>

#include "trace/log_options.h"
#include "trace/sink.h"

namespace tenon::trace {

/// Writes the old profiler's logs, one for each context, where the variables say. It needs the calls' events too.
std::unique_ptr<Sink> open_log(LogOptions options, uint64_t start_ns);

/// For when there is nowhere else to say it.
void complain(std::string_view message);

}  // namespace tenon::trace
