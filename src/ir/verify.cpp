// The rules of a whole graph.
#include <set>

#include "base/dim_steps.h"
#include "ir/graph.h"
#include "ir/host_steps.h"

namespace tenon {
namespace {

void expect(bool holds, std::string_view broken_rule, const std::string& subject) {
  if (!holds) fail(ErrorCode::kInternal, "the graph is invalid: {} {}", subject, broken_rule);
}

/// By symbol: whether it has a value before the first node.
std::vector<bool> verify_symbols(const Graph& graph) {
  std::vector<bool> in_input(graph.symbols.size());
  for (const auto& [name, id] : graph.inputs) {
    expect(graph[id].rank() <= kMaxRank, "has too many axes", quote(name));
    for (const Dim& dim : graph[id].shape) {
      const std::optional<SteppedSize> size = as_stepped(dim);
      expect(size ? size->symbol >= 0 && size->symbol < std::ssize(in_input) : dim.is_constant() && dim.constant() >= 0,
             "has a size that is neither a count nor a symbol", quote(name));
      if (size) in_input[size->symbol] = true;
    }
  }
  for (int i = 0; i < std::ssize(graph.symbols); ++i) {
    const Symbol& symbol = graph.symbols[i];
    expect(symbol.index == i, "has the wrong index", quote(symbol.name));
    expect(0 <= symbol.min && symbol.min <= symbol.typical && symbol.typical <= symbol.max, "has a disordered range",
           quote(symbol.name));
  }
  return in_input;
}

void verify_ports(const Graph& graph, const std::vector<NamedValue>& ports) {
  std::set<std::string_view> names;
  for (const auto& [name, id] : ports) {
    expect(id >= 0 && id < std::ssize(graph.values), "is no value", quote(name));
    expect(names.insert(name).second, "names two inputs or two outputs", quote(name));
  }
}

void expect_set(const Shape& sizes, const std::vector<bool>& is_set) {
  for (const Dim& size : sizes) {
    if (size.is_constant()) continue;
    for (const auto& [op, operand] : size.to_postfix())
      if (op == DimInstruction::Op::kSymbol && (operand >= std::ssize(is_set) || !is_set[operand]))
        expect(false, "has a symbol that stands in no input's shape and has not been set", size.to_string());
  }
}

void verify_nodes(const Graph& graph, std::vector<bool>& is_set, int depth);

void verify_host_step(const Graph& graph, const Node& node, std::vector<bool>& is_set, int depth) {
  const auto set = [&](int symbol) {
    expect(!is_set.at(symbol), "is set twice", quote(graph.symbols[symbol].name));
    is_set[symbol] = true;
  };
  if (const Measure* measure = node.as<Measure>()) return set(measure->symbol);
  if (const Derive* derive = node.as<Derive>()) {
    expect_set({derive->value}, is_set);
    return set(derive->symbol);
  }
  expect(depth < kMaxNesting, "is nested too deep", std::string(name_of(node.op)));
  const Loop* loop = node.as<Loop>();
  expect_set({loop ? loop->limit : node.as<If>()->condition}, is_set);
  std::set<int> handed_over;
  if (loop)
    for (const SymbolValue& one : handover_into_loop(graph, node)) handed_over.insert(one.symbol);
  for (const Graph* body : bodies_of(node))
    for (const SymbolValue& one : handover_from(*body, graph, node, loop ? loop->carried : node.outputs.size()))
      handed_over.insert(one.symbol);

  for (const Graph* body : bodies_of(node)) {
    std::vector<bool> inside = is_set;
    if (loop) {
      for (const int symbol : handed_over) inside.at(symbol) = true;
      inside[loop->iteration] = true;
    }
    expect(body->symbols.size() <= graph.symbols.size(), "has symbols of its own", "a body");
    verify_nodes(*body, inside, depth + 1);
    if (loop) expect_set({loop->again}, inside);
  }
  if (loop) {
    set(loop->count);
    for (size_t i = loop->carried; i < node.outputs.size(); ++i) expect_set(graph[node.outputs[i]].shape, is_set);
  }
  for (const int symbol : handed_over) set(symbol);
}

void verify_nodes(const Graph& graph, std::vector<bool>& is_set, int depth) {
  verify_ports(graph, graph.inputs);
  verify_ports(graph, graph.outputs);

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
    if (is_host_step(node)) verify_host_step(graph, node, is_set, depth);
    for (const ValueId id : node.outputs) {
      define(id);
      expect_set(graph[id].shape, is_set);
    }
  }
  for (const auto& [name, id] : graph.outputs) expect(defined[id], "is never defined", quote(name));
}

}  // namespace

void verify(const Graph& graph) {
  verify_ports(graph, graph.inputs);
  std::vector<bool> is_set = verify_symbols(graph);
  verify_nodes(graph, is_set, 0);
}

}  // namespace tenon
