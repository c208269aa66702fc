// Options as ONNX Runtime and Triton hand them over: text by name.
#pragma once

#include "api/options.h"

namespace tenon {

using TextOptions = std::map<std::string, std::string>;

/// The names are Python's keywords, and a list has commas between items that are spelt as on the command line. Throws
/// kInvalidArgument.
EngineOptions read_text_options(const TextOptions& texts);

/// Those of the build options that are not the default, in that spelling.
TextOptions write_text_options(const BuildOptions& options);

}  // namespace tenon
