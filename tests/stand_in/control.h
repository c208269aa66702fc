// A stand-in for libcuda, chosen with TENON_CUDA_DRIVER. Its device memory is host memory, and all work is done by the
// time a call returns. It checks arguments as the real driver's documentation says, and runs a graph's ready nodes
// latest first, so that a missing edge shows.
//
// Real cubins and PTX load but do nothing. The image "host:PATH" is a shared library whose kernels are
//   extern "C" void ENTRY(void** arguments, const unsigned grid[3], unsigned threads);
// each called once per launch. If it also defines `extern "C" const unsigned ENTRY_argument_bytes[]`, ending in 0,
// graphs copy the arguments as the real driver does; otherwise they keep the caller's pointers.
//
// Variables, read at the first call:
//   TENON_STAND_IN_CAPABILITY  90           TENON_STAND_IN_GPUS    1
//   TENON_STAND_IN_VERSION     13000        TENON_STAND_IN_MEMORY  8000000000 (bytes)
//   TENON_STAND_IN_SHARING     0; with 1 it shares the host's pinned memory, as Orin does, and with 2 all, as Thor does
//   TENON_STAND_IN_FAIL        FUNCTION[:N[:CODE]]: its Nth call (1) returns CODE (2, out of memory); "any" for any
#pragma once

#include <map>
#include <string>
#include <vector>

namespace tenon::stand_in {

constexpr int kMultiprocessors = 4;
constexpr int kBlocksPerMultiprocessor = 2;

/// One kernel that ran.
struct LaunchRecord {
  std::string entry;
  unsigned blocks = 0;  ///< Along x.
  unsigned cluster = 1;
  int plain_edges = 0;      ///< Into its node. Zero outside a graph.
  int dependent_edges = 0;  ///< Likewise; outside a graph, 1 if it was launched as a dependent.
};

/// For tests that link the library. Use it only while no other thread calls the driver.
struct Control {
  std::map<std::string, int> calls;  ///< By function, without its revision's suffix.
  std::vector<std::string> misuses;  ///< Each is also printed, and fails its call.
  bool record_launches = false;
  std::vector<LaunchRecord> launches;

  std::string fail_function;  ///< Or "any", which spares the functions that only release or report.
  int fail_countdown = 0;     ///< The call that takes this to zero fails.
  int fail_code = 2;
};

__attribute__((visibility("default"))) Control& control();
/// Allocations, modules, streams, events and graphs not yet released.
__attribute__((visibility("default"))) size_t live_handles();
__attribute__((visibility("default"))) size_t allocated_bytes();
/// The depth of this thread's stack of contexts.
__attribute__((visibility("default"))) size_t context_depth();

}  // namespace tenon::stand_in
