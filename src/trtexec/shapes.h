#pragma once

#include "onnx/import.h"
#include "trtexec/options.h"

namespace tenon::trtexec {

/// One range for each input that needs one. It covers all profiles and is typical at the one that will run; a size that
/// no flag gives is 1.
std::map<std::string, std::vector<DimRange>> build_shapes(const SourceModel& source, const Options& options,
                                                          const Log& log);

/// At the shapes of --shapes, or else the typical ones: from --loadInputs, or random in trtexec's ranges.
TensorMap make_inputs(const Signature& signature, const Options& options, const Log& log);

}  // namespace tenon::trtexec
