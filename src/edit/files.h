#pragma once

#include "base/source_model.h"
#include "edit/model.h"

namespace tenon::edit {

/// The nodes come out in an order of execution. Sparse initializers become dense. Throws kInvalidFile if the model is
/// damaged.
Model load_model(const SourceModel& source);

/// Protobuf cannot pass 2 GiB, and the graph itself needs room.
constexpr size_t kMaxInlineBytes = size_t{1900} << 20;

/// The model as it would be saved. If its weights pass `max_inline_bytes`, they become external data, named
/// `data_location`. Nodes are written in the order they have: see `sort_nodes`.
SourceModel to_source(const Model& model, const std::string& data_location = "model.onnx.data",
                      size_t max_inline_bytes = kMaxInlineBytes);

/// As `to_source`, but each large tensor is external data of its own, so that nothing is copied. For importing.
SourceModel share_source(const Model& model);

/// Writes the model whole or not at all. External data goes beside it, as PATH.data or, if that exists, under a name
/// with a number, so that a model which is at `path` already keeps its weights until it is replaced.
void save_model(const Model& model, const std::string& path, size_t max_inline_bytes = kMaxInlineBytes);

}  // namespace tenon::edit
