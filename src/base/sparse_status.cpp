#include "base/sparse_status.h"

#include "base/error.h"

namespace tenon {

void check_sparse_status(std::span<const int32_t, 4> status) {
  const int32_t level = status[1], found = status[2], allowed = status[3];
  constexpr ErrorCode kCode = ErrorCode::kInvalidArgument;
  switch (static_cast<SparseFault>(status[0])) {
    case SparseFault::kNone: return;
    case SparseFault::kOutsideGrid:
      fail(
          kCode,
          "the coordinates lie outside the model's grid or batch in {} of their rows. A row is (batch, x, y, z) for an "
          "xyz model and (batch, z, y, x) for a zyx model; check the order, and the range that was voxelised",
          found);
    case SparseFault::kDuplicates:
      fail(kCode, "the coordinates repeat an earlier row in {} of their rows. Merge each voxel's rows into one", found);
    case SparseFault::kTooManyPoints:
      fail(kCode, "the cloud has {} points, and there is room for {}. Raise that bound, or use fewer sweeps", found,
           allowed);
    case SparseFault::kTooManyVoxels:
      fail(kCode, "the cloud fills {} voxels, and there is room for {}. Raise max_voxels, or use fewer sweeps", found,
           allowed);
    case SparseFault::kTooManySites:
      fail(
          kCode,
          "regular sparse convolution {} (counting from 1) has {} active sites, and its output_bound is {}. Export the "
          "model with a larger output_bound, or give it fewer voxels",
          level, found, allowed);
  }
  fail(kCode, "the sparse network reports fault {}, which this release does not know", status[0]);
}

void check_sparse_status(const TensorMap& outputs) {
  const auto found = outputs.find(kSparseStatusOutput);
  if (found != outputs.end() && found->second.dtype() == DType::kI32 && found->second.count() == 4)
    check_sparse_status(found->second.elements<int32_t>().first<4>());
}

}  // namespace tenon
