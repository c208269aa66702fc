// The table of operators. Each family's rows are in its own file under operators/, beside their functions.
#pragma once

#include <span>
#include <string_view>

#include "onnx/model.h"

namespace tenon::onnx {

class Lowering;

/// The last opset whose changes the table follows.
constexpr int64_t kNewestOpset = 29;

struct Operator {
  std::string_view name;
  int since;  ///< The first opset whose meaning `lower` gives.
  void (*lower)(Lowering&);
  std::string_view limits = {};  ///< For the manual.
};

using Operators = std::span<const Operator>;

Operators elementwise_operators();
Operators activation_operators();
Operators shape_operators();
Operators generator_operators();
Operators reduction_operators();
Operators matrix_operators();
Operators window_operators();
Operators normalization_operators();
Operators indexing_operators();
Operators resize_operators();
Operators sampling_operators();
Operators quantization_operators();
Operators attention_operators();
Operators recurrent_operators();
Operators flow_operators();
Operators sequence_operators();
Operators compaction_operators();
Operators loss_operators();
Operators signal_operators();
Operators scatter_operators();
Operators selection_operators();
Operators bit_operators();
Operators region_operators();
Operators ngram_operators();
Operators packed_block_operators();
Operators random_operators();
Operators retired_operators();

/// ONNX Runtime's. Their names start with their domain.
namespace microsoft {
Operators activation_operators();
Operators product_operators();
Operators normalization_operators();
Operators attention_operators();
Operators quantized_operators();
Operators packed_weight_operators();
Operators forerunner_operators();
}  // namespace microsoft

/// TensorRT finds a plugin by its name alone, so exporters put these in any domain.
namespace tensorrt {
Operators efficient_nms_operators();
Operators batched_nms_operators();
Operators sampling_operators();
Operators layer_operators();
}  // namespace tensorrt
namespace mmdeploy {
Operators plugin_operators();
}

/// Sorted by name.
const std::vector<Operator>& all_operators();

/// Null if the node's operator is not supported at this opset.
const Operator* find_operator(const Node& node, int64_t opset);

/// Throws kUnsupported with every operator that the model needs and the table lacks, each with its nodes.
void require_supported_operators(const Model& model);

}  // namespace tenon::onnx
