// Where a frame lands in the network's input.
#pragma once

#include <vector>

#include "base/frame_descriptor.h"
#include "pipeline/preprocessing.h"
#include "tenon/pipeline.h"

namespace tenon {

/// `count` runs of `run` rows each, whose starts are `step` apart.
struct RowPattern {
  int first = 0;
  int count = 0;
  int step = 1;
  int run = 1;
};

/// It depends on a frame's size, format and warp, and not on its pixels.
struct Placement {
  resample::FrameDescriptor descriptor{};  ///< Without addresses.
  std::vector<int32_t> table;
  Affine to_source;
  RowPattern rows;  ///< Covers those that are read.
};

bool is_nv12(PixelFormat format);
/// Of the first plane.
int64_t row_bytes(const Frame& frame);
/// NV12's pairs cover an odd last column too.
int64_t chroma_row_bytes(const Frame& frame);

/// With its pitch and second plane filled in. Throws kInvalidArgument for a frame that makes no sense.
Frame completed(Frame frame);

Placement place(const Frame& frame, const Preprocessing& preprocessing);
/// For a completed frame and a copy of the table that lie where the primitive runs.
resample::FrameDescriptor with_addresses(const Placement& placement, const Frame& frame, const void* table);

}  // namespace tenon
