#include "compiler/tied_weights.h"

#include <cstring>
#include <set>

#include "ir/partners.h"
#include "kernels/codegen/packing.h"

namespace tenon {
namespace {

constexpr int64_t kFewestTiedElements = int64_t{1} << 20;

/// Those of 16 bits whose lines a kernel can read as they lie.
std::set<ValueId> fetched_tables(const Graph& graph) {
  std::set<ValueId> tables;
  for (const Node& node : graph.nodes)
    for (const ValueId id : node.inputs) {
      const Value& value = graph[id];
      if (node.as<Map>() && value.constant && value.rank() == 2 && is_float(value.dtype) && size_of(value.dtype) == 2 &&
          value.constant->count() >= kFewestTiedElements && value.shape[1].is_multiple_of(8))
        tables.insert(id);
    }
  return tables;
}

/// Such an epilogue needs the weights packed.
bool has_partners(const Graph& graph, const Uses& uses, const Node& product) {
  const std::optional<int> reader = uses.sole_consumer(product.output());
  return reader && graph.nodes[*reader].as<Map>() && partners_in(graph, graph.nodes[*reader], product.output());
}

}  // namespace

std::map<ValueId, View> find_tied_weights(const Graph& graph) {
  const std::set<ValueId> tables = fetched_tables(graph);
  const Uses uses(graph);
  std::map<ValueId, View> tied;
  for (const Node& node : graph.nodes) {
    const auto* matmul = node.as<MatMul>();
    if (tables.empty() || matmul == nullptr || node.is_scaled_product()) continue;
    const Value& weights = graph[node.inputs[1]];
    for (const ValueId id : tables) {
      const Tensor& table = *graph[id].constant;
      const int64_t words = table.shape()[0], width = table.shape()[1];
      if (!weights.constant || weights.constant->count() != table.count() || weights.shape.back() != words ||
          weights.shape.end()[-2] != width || !uses.sole_consumer(node.inputs[1]) ||
          matmul->multiply != (table.dtype() == DType::kF16 ? Multiply::kF16 : Multiply::kBF16) ||
          has_partners(graph, uses, node))
        continue;
      const Tensor turned =
          pack(view_of_constant(weights.constant->reshaped({width, words})), table.dtype(), {1, width}, table.count());
      if (std::memcmp(turned.data(), table.data(), table.size_bytes()) != 0) continue;
      View view = {.dtype = table.dtype(),
                   .shape = weights.shape,
                   .strides = Shape(weights.rank()),
                   .constant = table,
                   .is_shared = true};
      view.strides.end()[-2] = 1, view.strides.back() = width;
      tied[node.inputs[1]] = std::move(view);
    }
  }
  return tied;
}

}  // namespace tenon
