#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/dim.h"
#include "tenon/tensor.h"

namespace tenon {

/// An input or an output. An input's dimensions are each a constant or a SteppedSize of one symbol.
struct Port {
  std::string name;
  DType dtype = DType::kF32;
  Shape shape;
};

/// What a graph or a compiled program takes and gives. A symbol that stands in no input's shape gets its value during
/// the run.
struct Signature {
  std::vector<Symbol> symbols;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

/// The symbols' values for these input shapes, which are in the order of `signature.inputs`. Throws kInvalidArgument,
/// naming the input and giving the range, for a wrong rank or size, or for inputs that disagree about a symbol.
std::vector<int64_t> bind_symbols(const Signature& signature, std::span<const std::vector<int64_t>> input_shapes);

/// Throws kInvalidArgument, giving the range, for a value outside it.
void set_symbol(const Symbol& symbol, int64_t value, std::span<int64_t> symbol_values);

struct SymbolValue {
  int symbol = 0;
  Dim value;
};
/// All its values are worked out before any symbol is set.
using Assignment = std::vector<SymbolValue>;
void assign(std::span<const Symbol> symbols, const Assignment& assignment, std::span<int64_t> symbol_values);

/// The tensors in the order of `signature.inputs`. Throws kInvalidArgument, listing what is expected, for a name that
/// is missing or unknown and for a wrong element type.
std::vector<Tensor> order_inputs(const Signature& signature, const TensorMap& inputs);

/// Such as "float32[1..64, 3, 224, 224]".
std::string describe(const Port& port);

}  // namespace tenon
