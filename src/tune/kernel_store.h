#pragma once

#include <exception>
#include <functional>
#include <span>
#include <unordered_map>

#include "jit/jit.h"
#include "kernels/task/candidate.h"

namespace tenon {

/// May be empty. Called from any thread, one call at a time.
using Progress = std::function<void(std::string_view activity, int done, int total)>;

/// The headers that generated kernels include.
std::span<const DeviceHeader> device_headers();

/// The kernels compiled so far for one architecture.
class KernelStore {
 public:
  struct Entry {
    Bytes image;
    int spill_bytes = 0;
    int registers = 0;
    int static_shared_bytes = 0;
    std::exception_ptr failure;
  };

  KernelStore(Jit jit, std::string arch) : jit_(std::move(jit)), arch_(std::move(arch)) {}

  /// Compiles, on all cores, those that it does not hold yet.
  void compile(std::span<const Launch* const> launches, const Progress& progress = {});
  /// The same, but a kernel that does not compile gets a `failure` in place of an image.
  void try_to_compile(std::span<const Launch* const> launches, const Progress& progress = {});
  /// The launch must have been compiled.
  const Entry& operator[](const Launch& launch) const { return entries_.at(launch.source); }
  const Jit& jit() const { return jit_; }

 private:
  Jit jit_;
  std::string arch_;
  std::unordered_map<std::string, Entry> entries_;
};

}  // namespace tenon
