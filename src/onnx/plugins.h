#pragma once

#include <functional>

#include "onnx/lowering.h"
#include "onnx/plugin_text.h"

namespace tenon::onnx {

/// Lowers the model's own function for the operator into a graph.
using Composer = std::function<Graph(std::span<const ValueId> inputs, Attributes attributes)>;

void check_attributes_are_declared(const Node& node, const PluginText& plugin);

/// Holds the node to the plugin's rules and adds a Custom. `compose` is empty if the model has no such function.
void lower_plugin(Lowering& node, const PluginText& plugin, const Composer& compose);

}  // namespace tenon::onnx
