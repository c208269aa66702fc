#pragma once

#include <map>
#include <string>

#include "base/bytes.h"

namespace tenon {

/// An ONNX model as the user gave it, whether it came from files or from inside an engine.
struct SourceModel {
  std::string name;  ///< What messages call it: the path it was read from. Not stored.
  Bytes onnx;
  std::map<std::string, Bytes> external_data;  ///< Whole files, by the location that the model gives.
};

}  // namespace tenon
