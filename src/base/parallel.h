#pragma once

#include <cstdint>
#include <functional>

namespace tenon {

/// The cores that this process may use, or TENON_THREADS if that is set.
int thread_count();

/// Calls `body(i)` for each i below `count`, on a shared pool and the calling thread, and returns when all are done.
/// The first exception stops the rest from starting and is rethrown. May be nested and called from many threads.
void parallel_for(int64_t count, const std::function<void(int64_t)>& body);

}  // namespace tenon
