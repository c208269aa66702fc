// Plugins as the command line names them.
#pragma once

#include <vector>

#include "base/source_model.h"

namespace tenon {

/// Each entry is a file of CUDA source, "OPERATOR=FILE.onnx" for a composition, or an ONNX file whose local functions
/// and plugins are all taken. Gives `source` itself if there are no entries.
SourceModel with_plugin_files(const SourceModel& source, const std::vector<std::string>& entries);

/// The file that an entry names.
std::string plugin_path(const std::string& entry);

}  // namespace tenon
