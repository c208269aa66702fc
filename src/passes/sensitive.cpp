#include "passes/sensitive.h"

#include <algorithm>

#include "passes/rewriter.h"

namespace tenon {
namespace {

/// What the readers of a value, or of a part of an expression, make of it.
struct Ends {
  bool angle = false;
  bool other = false;

  void add(Ends more) { angle |= more.angle, other |= more.other; }
};

bool takes_angle(const Expr::Data& part) {
  return part.kind == Expr::Kind::kApply &&
         (part.op == ScalarOp::kSin || part.op == ScalarOp::kCos || part.op == ScalarOp::kTan);
}

void add_ends_of_map(const Node& node, std::vector<Ends>& ends) {
  const std::vector<TapeStep> tape = to_tape(node.as<Map>()->expr);
  std::vector<Ends> steps(tape.size());
  steps.back() = ends[node.output()];
  for (size_t i = tape.size(); i-- > 0;) {
    const Expr::Data& part = *tape[i].expr;
    if (part.kind == Expr::Kind::kInput || part.kind == Expr::Kind::kFetch) ends[node.inputs[part.index]].add(steps[i]);
    const Ends passed = takes_angle(part) ? Ends{.angle = true} : is_float(part.type) ? steps[i] : Ends{.other = true};
    for (const int operand : tape[i].operands) steps[operand].add(passed);
  }
}

bool keeps_elements_apart(const Node& node) { return node.as<Map>() || is_view(node) || node.as<Concat>(); }

}  // namespace

std::vector<AngleUse> find_angles(const Graph& graph) {
  std::vector<Ends> ends(graph.values.size());
  for (const NamedValue& output : graph.outputs) ends[output.value].other = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->as<Map>()) {
      add_ends_of_map(*node, ends);
      continue;
    }
    const Ends own = ends[node->output()];
    const bool is_layer = node->as<Conv>() || node->as<SparseConv>() || node->as<MatMul>() || node->as<Norm>() ||
                          node->as<Softmax>() || node->as<Attention>() || node->as<Recur>();
    // A product that makes nothing but angles needs its operands whole, but the search ends with them.
    const bool makes_angles = (node->as<MatMul>() || node->as<Conv>()) && own.angle && !own.other;
    for (const ValueId id : node->inputs) ends[id].add(is_layer ? Ends{.angle = makes_angles, .other = true} : own);
  }
  std::vector<AngleUse> uses(ends.size());
  for (size_t id = 0; id < uses.size(); ++id)
    if (ends[id].angle) uses[id] = ends[id].other ? AngleUse::kAlso : AngleUse::kOnly;
  return uses;
}

std::vector<bool> find_scores(const Graph& graph) {
  // A softmax is an attention's if it has a product on each side, or if the one before it has no weights.
  enum Source : uint8_t { kNoProduct, kWithWeights, kOfActivations };
  std::vector<Source> sources(graph.values.size());
  for (const Node& node : graph.nodes) {
    Source& source = sources[node.output()];
    if (node.as<MatMul>())
      source = graph[node.inputs[0]].constant || graph[node.inputs[1]].constant ? kWithWeights : kOfActivations;
    if (keeps_elements_apart(node))
      for (const ValueId id : node.inputs) source = std::max(source, sources[id]);
  }
  std::vector<bool> is_multiplied(graph.values.size()), scores(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const ValueId y = node->output();
    for (const ValueId id : node->inputs) {
      if (node->as<MatMul>() || (keeps_elements_apart(*node) && is_multiplied[y])) is_multiplied[id] = true;
      const bool weighs = node->as<Softmax>() && (is_multiplied[y] || sources[id] == kOfActivations);
      if (sources[id] != kNoProduct && (weighs || (keeps_elements_apart(*node) && scores[y]))) scores[id] = true;
    }
  }
  return scores;
}

}  // namespace tenon
