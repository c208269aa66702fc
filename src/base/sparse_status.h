// How a network of sparse tensors reports input that it has no room or no meaning for. A GPU run cannot throw, so it
// stays inside its buffers, goes on, and says what went wrong, in one small output and in its StepFault.
#pragma once

#include "tenon/tensor.h"

namespace tenon {

/// The names of the ports that a sparse network has beside its model's own.
constexpr std::string_view kCoordinatesInput = "coordinates";
constexpr std::string_view kActiveSitesOutput = "active_sites";
/// int32[4]: the first SparseFault, the level of sites that it concerns, the amount found, and the amount allowed.
constexpr std::string_view kSparseStatusOutput = "sparse_status";

/// The numbers are stored in engines.
enum class SparseFault : uint8_t {
  kNone = 0,
  kOutsideGrid = 1,
  kDuplicates = 2,
  kTooManyPoints = 3,
  kTooManyVoxels = 4,
  kTooManySites = 5,
};

/// As a StepFault, `index` is the amount found, and `kind` is minus the other three numbers, side by side.
constexpr int kSparseLevelShift = 32, kSparseFaultShift = 48;
constexpr int64_t sparse_fault_kind(SparseFault fault, int64_t level, int64_t allowed) {
  return -(static_cast<int64_t>(fault) << kSparseFaultShift | level << kSparseLevelShift | allowed);
}

/// Throws kInvalidArgument, with the cause and the cure, unless the status says that all went well.
void check_sparse_status(std::span<const int32_t, 4> status);
/// The same for a run's outputs, if they hold a status.
void check_sparse_status(const TensorMap& outputs);

}  // namespace tenon
