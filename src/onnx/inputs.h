#pragma once

#include "ir/builder.h"
#include "onnx/import.h"
#include "onnx/model.h"

namespace tenon::onnx {

/// An input with every size settled.
struct SettledInput {
  struct Axis {
    DimRange range;
    std::string name;            ///< Axes of one name share a symbol.
    bool widened_batch = false;  ///< The model fixes it at 1, and the options ask for more.
    int64_t step = 1;            ///< It takes only the sizes this far apart, which include those of the range.
  };

  std::string name;
  DType dtype = DType::kF32;
  std::vector<Axis> axes;
};

/// Reconciles what the model declares with what the options give.
std::vector<SettledInput> settle_inputs(const std::vector<Declaration>& inputs, const ImportOptions& options,
                                        std::vector<std::string>& notices);

/// Adds the inputs and their symbols to the graph.
void declare_inputs(Builder& builder, const std::vector<SettledInput>& inputs);

}  // namespace tenon::onnx
