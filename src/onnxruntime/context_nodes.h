// Compiled models: an EPContext node holds an engine, or names its file.
#pragma once

#include "api/session.h"
#include "onnx/model.h"
#include "onnxruntime/api.h"

namespace tenon::ort {

bool is_our_context(const onnx::Node& node);

/// The node's engine. If that has no plan, it is the model inside, and `options` get those that were saved with it.
/// `model_path` is the compiled model's, and may be empty.
ModelFile open_context(const onnx::Node& node, const std::string& model_path, EngineOptions& options);

/// The session as an engine file. One that follows its calls has no plan.
Bytes context_bytes(Session::State& session);

/// The engine goes into the node, or with a `model_path` into a file beside that.
Ort::Node new_context_node(const Bytes& engine, Ort::ConstNode fused, const std::string& name,
                           const std::string& model_path);

}  // namespace tenon::ort
