// The editor works on the importer's model.
#pragma once

#include "onnx/links.h"

namespace tenon::edit {

using onnx::Attribute, onnx::Body, onnx::Constant, onnx::Declaration, onnx::Extent, onnx::Function, onnx::Model,
    onnx::Node, onnx::Opsets;
using onnx::Links, onnx::load_model, onnx::names_defined, onnx::names_read, onnx::sort_nodes, onnx::subgraphs_of;

}  // namespace tenon::edit
