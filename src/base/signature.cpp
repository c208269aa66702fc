#include "base/signature.h"

#include <algorithm>

#include "base/dim_steps.h"
#include "base/error.h"
#include "base/size_faults.h"
#include "base/tensor.h"

namespace tenon {
namespace {

std::string list_inputs(const Signature& signature) {
  if (signature.inputs.empty()) return "no inputs";
  return join(signature.inputs, ", ", [](const Port& port) { return quote(port.name) + " " + describe(port); });
}

bool fits(const Shape& shape, const std::vector<int64_t>& sizes) {
  return std::equal(shape.begin(), shape.end(), sizes.begin(), sizes.end(), [](const Dim& dim, int64_t size) {
    return dim.min() <= size && size <= dim.max() && as_stepped(dim).value_or(SteppedSize()).reaches(size);
  });
}

/// A clause on the first size that passes an end of its range, or nothing.
std::string passed_limit(const Signature& signature, const Shape& shape, const std::vector<int64_t>& sizes) {
  for (size_t axis = 0; axis < shape.size() && shape.size() == sizes.size(); ++axis) {
    const Dim& dim = shape[axis];
    if (dim.is_constant() || (dim.min() <= sizes[axis] && sizes[axis] <= dim.max())) continue;
    const std::string size =
        dim.symbol() ? "the size " + quote(signature.symbols.at(*dim.symbol()).name) : format("axis {}", axis);
    return sizes[axis] < dim.min() ? format(": {} is at least {}", size, dim.min())
                                   : format(": {} is at most {}", size, dim.max());
  }
  return "";
}

}  // namespace

std::vector<int64_t> bind_symbols(const Signature& signature, std::span<const std::vector<int64_t>> input_shapes) {
  if (input_shapes.size() != signature.inputs.size())
    fail(ErrorCode::kInvalidArgument, "{} input shapes were given, but the model takes {}", input_shapes.size(),
         list_inputs(signature));
  // A symbol whose range holds one value stands in the shapes as a constant, so no input sets it.
  std::vector<int64_t> values(signature.symbols.size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = signature.symbols[i].min;
  std::vector<const Port*> set_by(values.size());

  for (size_t i = 0; i < input_shapes.size(); ++i) {
    const Port& port = signature.inputs[i];
    const std::vector<int64_t>& sizes = input_shapes[i];
    if (!fits(port.shape, sizes))
      fail(ErrorCode::kInvalidArgument, "the input {} must be {}, but has the shape [{}]{}", quote(port.name),
           describe(port), join(sizes, ", "), passed_limit(signature, port.shape, sizes));
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      const std::optional<SteppedSize> size = as_stepped(port.shape[axis]);
      if (!size) continue;
      const int symbol = size->symbol;
      if (set_by.at(symbol) != nullptr && values[symbol] != size->symbol_value(sizes[axis]))
        fail(ErrorCode::kInvalidArgument, "the size {} is {} in the input {} but {} in the input {}; they must agree",
             quote(signature.symbols[symbol].name), values[symbol], quote(set_by[symbol]->name),
             size->symbol_value(sizes[axis]), quote(port.name));
      values[symbol] = size->symbol_value(sizes[axis]);
      set_by[symbol] = &port;
    }
  }
  return values;
}

void set_symbol(const Symbol& symbol, int64_t value, std::span<int64_t> symbol_values) {
  if (value < symbol.min || value > symbol.max) fail_out_of_range(symbol, value);
  symbol_values[symbol.index] = value;
}

void assign(std::span<const Symbol> symbols, const Assignment& assignment, std::span<int64_t> symbol_values) {
  std::vector<int64_t> values;
  values.reserve(assignment.size());
  for (const SymbolValue& one : assignment) {
    check_sizes(symbols[one.symbol], one.value, symbols, symbol_values);
    values.push_back(one.value.evaluate(symbol_values));
  }
  for (size_t i = 0; i < values.size(); ++i) set_symbol(symbols[assignment[i].symbol], values[i], symbol_values);
}

std::vector<Tensor> order_inputs(const Signature& signature, const TensorMap& inputs) {
  for (const auto& entry : inputs) {
    const auto has_name = [&](const Port& port) { return port.name == entry.first; };
    if (std::none_of(signature.inputs.begin(), signature.inputs.end(), has_name))
      fail(ErrorCode::kInvalidArgument, "there is no input named {}; the model takes {}", quote(entry.first),
           list_inputs(signature));
  }
  std::vector<Tensor> ordered;
  for (const Port& port : signature.inputs) {
    const auto found = inputs.find(port.name);
    if (found == inputs.end())
      fail(ErrorCode::kInvalidArgument, "the input {} is missing; the model takes {}", quote(port.name),
           list_inputs(signature));
    if (found->second.dtype() != port.dtype)
      fail(ErrorCode::kInvalidArgument, "the input {} must be {}, but is {}. Convert it to {}", quote(port.name),
           describe(port), describe(found->second), name_of(port.dtype));
    ordered.push_back(found->second);
  }
  return ordered;
}

std::string describe(const Port& port) {
  return format("{}[{}]", name_of(port.dtype), join(port.shape, ", ", describe_range));
}

}  // namespace tenon
