#pragma once

#include "edit/model.h"
#include "tenon/model.h"

namespace tenon {

/// Puts `function` in the place of any of its name, and has the model import what it uses.
void add_function(edit::Model& model, edit::Function function);

/// Makes `graph` the model's function for the operator `name`. See Plugin::from_composition.
void add_composition(edit::Model& model, const std::string& name, edit::Model graph, const AttributeMap& defaults);

}  // namespace tenon
