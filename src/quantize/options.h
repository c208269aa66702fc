#pragma once

#include <array>
#include <vector>

#include "base/precision.h"

namespace tenon {

enum class RangeMethod : uint8_t {
  kMinMax,      ///< Clips nothing.
  kEntropy,     ///< Least Kullback-Leibler divergence between the values and their rounding.
  kPercentile,  ///< Clips a set share of the values.
  kMse,         ///< Least squared error.
  kAuto,        ///< For each tensor, the one of these that harms the outputs least.
};
constexpr std::array<std::string_view, 5> kRangeMethodNames = {"minmax", "entropy", "percentile", "mse", "auto"};

/// How INT8 activations are stored.
enum class Activations : uint8_t {
  kSymmetric,  ///< int8.
  kZeroPoint,  ///< uint8.
  kAuto,       ///< uint8 where no value is negative or a zero point makes the steps much finer or the error lower; else
               ///< int8.
};
constexpr std::array<std::string_view, 3> kActivationsNames = {"symmetric", "zero-point", "auto"};

constexpr double kUsualMaxError = 0.1;

struct QuantizeOptions {
  Precision precision = Precision::kInt8;  ///< Or kFp8.
  RangeMethod method = RangeMethod::kAuto;
  double percentile = 99.99;
  Activations activations = Activations::kAuto;
  bool per_channel = true;
  bool bias_correction = true;
  bool smoothing = true;
  /// Without it no layer's error is measured, and none stays in float for that.
  bool analysis = true;
  /// By default kUsualMaxError, and for an image classifier what its margins allow.
  std::optional<double> max_error;
  /// By default, as many as one core gets through in about half a minute.
  std::optional<int> analysis_samples;
  /// Layers that these give a float type stay in float.
  std::vector<LayerPrecision> layer_precisions;
};

}  // namespace tenon
