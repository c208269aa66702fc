// Runs primitives over dimension expressions instead of numbers, which is how shape arithmetic folds.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace tenon::onnx {

/// An element known as an expression of the symbols. Only a float has a denominator: exporters scale sizes in floats.
struct Fraction {
  Dim numerator;
  int64_t denominator = 1;
};

/// A small tensor in row-major order. Some of its elements may be unknown.
using SymbolicTensor = std::vector<std::optional<Fraction>>;

SymbolicTensor to_symbolic(const Tensor& tensor);

/// The node's output. Its shapes and its inputs' must be constant.
SymbolicTensor run_symbolically(const Graph& graph, const tenon::Node& node, std::span<const SymbolicTensor> inputs);

/// A map's expression for the tensor of this constant shape that holds `elements`.
Expr expression_of(const Shape& elements, const Shape& shape, DType dtype);

}  // namespace tenon::onnx
