// The option `shapes` speaks of the whole model, and each part needs its own.
#pragma once

#include "compiler/build_options.h"
#include "onnx/model.h"

namespace tenon::ort {

/// What the ranges for a model with `model_inputs` say of a part's inputs. Empty if they leave a size of the part open,
/// so that it follows its calls. Throws kInvalidArgument for a name that the model lacks.
ShapeRanges shapes_for_part(const ShapeRanges& given, std::span<const onnx::Declaration> model_inputs,
                            std::span<const onnx::Declaration> part_inputs);

}  // namespace tenon::ort
