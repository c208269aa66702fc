#pragma once

#include "base/source_model.h"
#include "edit/model.h"

namespace tenon::edit {

/// Protobuf cannot pass 2 GiB, and the graph itself needs room.
constexpr size_t kMaxInlineBytes = size_t{1900} << 20;

/// The model as it would be saved. If its weights pass `max_inline_bytes`, they become external data, named
/// `data_location`. Nodes are written in the order they have: see `sort_nodes`.
SourceModel to_source(const Model& model, const std::string& data_location = "model.onnx.data",
                      size_t max_inline_bytes = kMaxInlineBytes);

/// Writes the model whole or not at all. External data goes beside it, as PATH.data or, if that exists, under a name
/// with a number, so that a model which is at `path` already keeps its weights until it is replaced.
void save_model(const Model& model, const std::string& path, size_t max_inline_bytes = kMaxInlineBytes);

}  // namespace tenon::edit
