// TensorRT's INT8 calibration cache: a header, then a line "name: hexadecimal float" for each tensor.
#pragma once

#include <map>
#include <string>

namespace tenon {

struct CalibrationCache {
  std::string name;  ///< What messages call it. Not stored.
  std::string algorithm = "EntropyCalibration2";
  /// By tensor: its largest magnitude divided by 127. Finite, and zero only for a tensor that was always zero.
  std::map<std::string, float> scales;
};

/// Throws kInvalidFile, naming the line.
CalibrationCache parse_calibration_cache(std::string_view text, const std::string& name);
CalibrationCache read_calibration_cache(const std::string& path);

/// Leaves out the tensors whose names no line can hold.
std::string format_calibration_cache(const CalibrationCache& cache);

}  // namespace tenon
