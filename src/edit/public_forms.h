// Between the public API's values, their text on a command line, and the model's own.
#pragma once

#include "edit/model.h"
#include "tenon/model.h"

namespace tenon::edit {

std::vector<Extent> to_extents(const std::vector<DeclaredSize>& shape);
/// For a declaration whose type is a DType and whose rank is known.
TensorDeclaration to_public(const Declaration& declaration);
void set_attributes(Node& node, const AttributeMap& attributes);

/// Reads "8x3x224x224", "Nx3xHxW" or "batch,3,max_height,224". Throws kInvalidArgument.
std::vector<DeclaredSize> parse_declared_shape(std::string_view text);
/// Reads a whole number, a real one, a list of either ("1,2" or "[1]"), or else text, which may be in double quotes.
AttributeValue parse_attribute_value(std::string_view text);

}  // namespace tenon::edit
