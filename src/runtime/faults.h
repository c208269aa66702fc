#pragma once

#include <string>
#include <vector>

#include "driver/resources.h"
#include "runtime/launch.h"
#include "tenon/error.h"

namespace tenon {

/// The error with the code kOverflow, for those who can build the engine again.
class Overflow : public Error {
 public:
  Overflow(const std::string& message, std::vector<std::string> origins)
      : Error(ErrorCode::kOverflow, message), origins(std::move(origins)) {}

  /// The model's nodes in every step that overflowed. Steps after those met infinities, and so report nothing.
  std::vector<std::string> origins;
};

/// Where a context's kernels report faults. They write straight to the host, and only after a fault, so a good run pays
/// for no clearing and no copy.
class FaultRecords {
 public:
  /// `program` must outlive this.
  FaultRecords(int device, const Program& program);

  Region region() const;
  /// Throws for the faults that have been written, and clears them.
  void check();

 private:
  const Program& program_;
  std::vector<int> reporting_;  ///< The steps that can report.
  PinnedBuffer memory_;
};

}  // namespace tenon
