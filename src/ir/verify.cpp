// The rules of a whole graph.
#include <set>

#include "ir/graph.h"

namespace tenon {
namespace {

void expect(bool holds, std::string_view broken_rule, const std::string& subject) {
  if (!holds) fail(ErrorCode::kInternal, "the graph is invalid: {} {}", subject, broken_rule);
}

void verify_symbols(const Graph& graph) {
  std::vector<bool> in_input(graph.symbols.size());
  for (const auto& [name, id] : graph.inputs) {
    expect(graph[id].rank() <= kMaxRank, "has too many axes", quote(name));
    for (const Dim& dim : graph[id].shape) {
      const std::optional<int> symbol = dim.symbol();
      expect(symbol ? *symbol >= 0 && *symbol < std::ssize(in_input) : dim.is_constant() && dim.constant() >= 0,
             "has a size that is neither a count nor a symbol", quote(name));
      if (symbol) in_input[*symbol] = true;
    }
  }
  for (int i = 0; i < std::ssize(graph.symbols); ++i) {
    const Symbol& symbol = graph.symbols[i];
    expect(symbol.index == i, "has the wrong index", quote(symbol.name));
    expect(0 <= symbol.min && symbol.min <= symbol.typical && symbol.typical <= symbol.max, "has a disordered range",
           quote(symbol.name));
    expect(in_input[i] || symbol.min == symbol.max, "stands in no input's shape", quote(symbol.name));
  }
}

void verify_ports(const Graph& graph, const std::vector<NamedValue>& ports) {
  std::set<std::string_view> names;
  for (const auto& [name, id] : ports) {
    expect(id >= 0 && id < std::ssize(graph.values), "is no value", quote(name));
    expect(names.insert(name).second, "names two inputs or two outputs", quote(name));
  }
}

}  // namespace

void verify(const Graph& graph) {
  verify_ports(graph, graph.inputs);
  verify_ports(graph, graph.outputs);
  verify_symbols(graph);

  std::vector<bool> defined(graph.values.size());
  const auto label = [](ValueId id) { return format("%{}", id); };
  const auto define = [&](ValueId id) {
    expect(!defined[id], "is defined twice", label(id));
    defined[id] = true;
  };
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const Value& value = graph[id];
    if (!value.constant) continue;
    expect(value.constant->dtype() == value.dtype && to_shape(value.constant->shape()) == value.shape,
           "differs from its tensor in type or shape", label(id));
    define(id);
  }
  for (const NamedValue& input : graph.inputs) define(input.value);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    try {
      check_node(graph, node);
    } catch (const Error& error) {
      expect(false, error.what(), format("node {} ({}):", i, join(node.origins, ", ", quote)));
    }
    for (const ValueId id : node.inputs) expect(defined[id], "is read before it is defined", label(id));
    for (const ValueId id : node.outputs) define(id);
  }
  for (const auto& [name, id] : graph.outputs) expect(defined[id], "is never defined", quote(name));
}

}  // namespace tenon
