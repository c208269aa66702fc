// Where to clip a tensor, given its histogram.
#pragma once

#include "quantize/grid.h"
#include "quantize/histogram.h"
#include "quantize/options.h"

namespace tenon::quantization {

struct RangeRule {
  RangeMethod method = RangeMethod::kMinMax;
  double percentile = 99.99;
  DType dtype = DType::kI8;
  DType scale_type = DType::kF32;
};

/// Its scale is 1 for a tensor that is always zero.
Grid choose_grid(const Histogram& histogram, const RangeRule& rule);

/// The expected sum of the squared errors of rounding and clipping to the grid.
double squared_error(std::span<const Histogram::Bin> bins, const Grid& grid);

}  // namespace tenon::quantization
