// The parts of `use_8_bits` that concern products.
#pragma once

#include <variant>

#include "ir/builder.h"

namespace tenon {

/// So that no int32 sum of products of 255 by 128 overflows.
constexpr int64_t kMostScaledDepth = 65536;

/// Whether the node is a QuantizeLinear, or a DequantizeLinear, of an 8-bit type as the import wrote it.
bool is_quantization(const Graph& graph, const Node& node);
bool is_dequantization(const Graph& graph, const Node& node);

/// The 8-bit values that stand for floats: real = (step - zero) * scale.
struct Quantization {
  DType dtype = DType::kI8;
  float scale = 1;
  int zero = 0;
  friend bool operator==(const Quantization&, const Quantization&) = default;
};

/// A product's operands before they are dequantised.
struct QuantizedOperands {
  ValueId input = 0;
  Quantization grid;
  /// The weights' dequantisation, then the views that lead from it to the product.
  std::vector<const Node*> weights;
};

/// Builds what the convolution or matrix product `node` computes from a scaled product, or says why it cannot.
std::variant<ValueId, std::string> scaled_product(Builder& builder, const Node& node,
                                                  const QuantizedOperands& operands);

}  // namespace tenon
