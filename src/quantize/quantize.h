// From a float model to one with Q/DQ nodes.
#pragma once

#include "edit/model.h"
#include "quantize/calibration_cache.h"
#include "quantize/grid.h"
#include "quantize/options.h"
#include "quantize/samples.h"

namespace tenon {

struct QuantizedLayer {
  std::string name;
  std::string type;          ///< The operator.
  std::string float_reason;  ///< Empty if it was quantised.
  /// The outputs' error when it alone is quantised, if that was measured.
  std::optional<double> error;
  std::optional<quantization::Grid> grid;  ///< Its input's, if it could be quantised.
  std::optional<RangeMethod> method;       ///< What chose that grid, if samples did.
};

struct QuantizedModel {
  edit::Model model;
  std::vector<QuantizedLayer> layers;  ///< In the model's order.
  // The rest is for a model that was calibrated on samples.
  std::optional<double> error;        ///< On the samples held out.
  double max_error = kUsualMaxError;  ///< The budget that it was held to.
  size_t calibration_samples = 0;
  size_t analysis_samples = 0;
  size_t held_out_samples = 0;
  int smoothed_tensors = 0;

  int quantized_layers() const;
};

// Each of these throws kInvalidArgument for a model that is quantised already, or in which it would quantise nothing.

/// Runs on the environment's GPU, or else on the CPU. Also throws if a layer's input is not finite, or always zero.
QuantizedModel quantize_model(const SourceModel& source, const Samples& samples, const QuantizeOptions& options,
                              const BuildEnvironment& environment);

/// With the cache's ranges, symmetric. Also throws if the cache is another model's.
QuantizedModel quantize_from_cache(const SourceModel& source, const CalibrationCache& cache,
                                   const ImportOptions& import, const QuantizeOptions& options,
                                   const BuildEnvironment& environment);

/// With made-up ranges: it runs as fast as a calibrated model, and its results mean nothing.
QuantizedModel quantize_for_timing(const SourceModel& source, const ImportOptions& import,
                                   const QuantizeOptions& options);

/// The ranges of all the model's float tensors, as it stands and not as smoothing would change it.
CalibrationCache calibrate_cache(const SourceModel& source, const Samples& samples, const QuantizeOptions& options,
                                 const BuildEnvironment& environment);

/// Whether it has QuantizeLinear or DequantizeLinear nodes.
bool is_quantized(const SourceModel& source);

}  // namespace tenon
