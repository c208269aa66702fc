#pragma once

#include "base/source_model.h"

namespace tenon::onnx {

/// Without the `doc_string` and `metadata_props` of its graphs, functions, nodes and values, where exporters write
/// stack traces with their machine's paths. The model's own stay. Nothing is copied if there are none, or if the model
/// is damaged.
SourceModel without_notes(SourceModel model);

}  // namespace tenon::onnx
