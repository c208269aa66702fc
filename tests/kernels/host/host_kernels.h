// Compiles generated kernels, with the device headers as they are, for the emulator.
#pragma once

#include <set>
#include <string>
#include <utility>

#include "kernels/host/emulator.h"

namespace tenon::emulator {

/// A kernel's text, which defines one `extern "C"` function in `tenon::device`, and the GPU that it is for.
struct KernelSource {
  int capability = 0;
  std::string text;
  std::string entry;

  auto operator<=>(const KernelSource&) const = default;
};

/// Compiles those that this process has not yet, many to a unit. The headers are read from the source tree, or from the
/// copy of `src` that TENON_TEST_SOURCES names. TENON_TEST_CXX names another compiler than the build's.
void compile_for_host(const std::set<KernelSource>& sources);
/// One that has been compiled.
HostKernel host_kernel(const KernelSource& source);

}  // namespace tenon::emulator
