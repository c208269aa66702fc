// Inputs and outputs in other types than the model's, converted inside the engine.
#pragma once

#include "compiler/compiler.h"

namespace tenon {

/// NumPy's name for a type, or "fp16", "bf16" or "fp32". Throws kInvalidArgument for any but those and uint8.
DType parse_port_type(std::string_view name);

/// Reads "TYPE" or "NAME=TYPE" into `types`. Throws kInvalidArgument.
void add_port_type(PortTypes& types, std::string_view text);

/// Throws kInvalidArgument for a name that no port has, and for a port that is named and holds no floats.
void change_port_types(Graph& graph, const PortTypes& inputs, const PortTypes& outputs);

}  // namespace tenon
