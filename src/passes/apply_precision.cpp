#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "ir/expr_match.h"
#include "ir/host_steps.h"
#include "passes/bodies.h"
#include "passes/nested_hazards.h"
#include "passes/passes.h"

namespace tenon {
namespace {

bool is_retypable(DType dtype) { return computed_type(dtype) == DType::kF32 && !is_8_bit_number(dtype); }

bool keeps_element_type(const Node& node) {
  return node.as<Reshape>() != nullptr || node.as<Transpose>() != nullptr || node.as<Slice>() != nullptr ||
         node.as<Concat>() != nullptr;
}

/// Sets of values that must have one element type. A constant is in none: a view reads a converted copy instead.
class TypeClasses {
 public:
  explicit TypeClasses(const Graph& graph) : parent_(graph.values.size()) {
    std::iota(parent_.begin(), parent_.end(), 0);
    for (const Node& node : graph.nodes) {
      if (!keeps_element_type(node)) continue;
      for (const ValueId id : node.inputs)
        if (!graph[id].constant) parent_[find(id)] = find(node.output());
    }
  }

  ValueId find(ValueId id) {
    while (parent_[id] != id) id = parent_[id] = parent_[parent_[id]];
    return id;
  }

 private:
  std::vector<ValueId> parent_;
};

/// The type that a node would store `output` in. What the user asks of a node outweighs its hazards.
DType wanted_type(const Value& output, Hazards hazards, Precision precision, bool is_asked) {
  if (hazards.magnified && !is_asked) return DType::kF32;
  switch (precision) {
    case Precision::kFp32: break;
    case Precision::kTf32: return output.dtype;
    case Precision::kInt8:
    case Precision::kFp8:
    case Precision::kFp16:
      return is_asked || !(hazards.exceeds_float16() || hazards.position) ? DType::kF16 : DType::kF32;
    case Precision::kBf16: return is_asked || !hazards.position ? DType::kBF16 : DType::kF32;
  }
  return DType::kF32;
}

void choose_types(Graph& graph, const Precisions& precisions, const std::vector<Hazards>& hazards) {
  TypeClasses classes(graph);
  std::vector<std::optional<DType>> types(graph.values.size());
  for (const Node& node : graph.nodes) {
    const bool is_asked = precisions.asked_of(node.origins).has_value();
    // A view of a computed tensor follows that tensor, but a concatenation may add hazards of its own.
    const bool follows = keeps_element_type(node) && !is_asked && types[classes.find(node.output())].has_value();
    for (const ValueId id : node.outputs) {
      if (!is_retypable(graph[id].dtype) || (follows && !(node.as<Concat>() && hazards[id].huge))) continue;
      // A lone number, such as the product of two scales, gains nothing in 16 bits and may be too small for them.
      const bool is_number = node.as<Map>() && graph[id].dtype == DType::kF32 && product(graph[id].shape) == 1;
      const DType wanted = !is_asked && (is_number || precisions.is_in_island(node.origins))
                               ? DType::kF32
                               : wanted_type(graph[id], hazards[id], precisions.of(node.origins), is_asked);
      std::optional<DType>& type = types[classes.find(id)];
      type = type.value_or(wanted) == wanted ? wanted : DType::kF32;
    }
  }
  for (const auto* ports : {&graph.inputs, &graph.outputs})
    for (const NamedValue& port : *ports) types[classes.find(port.value)].reset();
  // What a body takes and gives are its ports.
  for (const Node& node : graph.nodes)
    for (const auto* ids : {&node.inputs, &node.outputs})
      for (const ValueId id : *ids)
        if (is_host_step(node)) types[classes.find(id)].reset();

  for (Node& node : graph.nodes) {
    for (const ValueId id : node.outputs) graph[id].dtype = types[classes.find(id)].value_or(graph[id].dtype);
    if (!keeps_element_type(node)) continue;
    const DType dtype = graph[node.output()].dtype;
    for (ValueId& id : node.inputs)
      if (graph[id].constant && graph[id].dtype != dtype)
        id = graph.add_constant(convert(*graph[id].constant, dtype), graph[id].name);
  }
}

/// Whether the map only picks elements, and adds or scales them, as an embedding does.
bool only_looks_up(const Map& map) {
  return std::ranges::all_of(to_tape(map.expr), [](const TapeStep& step) {
    return !is_float(step.expr.type())
               ? std::ranges::none_of(step.expr->operands, [](const Expr& x) { return is_float(x.type()); })
               : step.expr->kind != Expr::Kind::kApply || step.expr->op == ScalarOp::kAdd ||
                     (step.expr->op == ScalarOp::kMultiply && is_literal(step.expr->operands[1]) &&
                      std::abs(step.expr->operands[1]->real) <= 256);
  });
}

/// A large table whose rows go straight into 16 bits is kept in those.
void narrow_tables(Graph& graph, const std::vector<Hazards>& hazards) {
  constexpr int64_t kFewestElements = int64_t{1} << 16;
  std::map<std::pair<ValueId, DType>, ValueId> narrowed;
  for (Node& node : graph.nodes) {
    const DType dtype = graph[node.output()].dtype;
    if (!node.as<Map>() || (dtype != DType::kF16 && dtype != DType::kBF16) || !only_looks_up(*node.as<Map>())) continue;
    for (const TapeStep& step : to_tape(node.as<Map>()->expr)) {
      if (step.expr->kind != Expr::Kind::kFetch) continue;
      ValueId& id = node.inputs[step.expr->index];
      if (!graph[id].constant || graph[id].dtype != DType::kF32 || graph[id].constant->count() < kFewestElements ||
          id >= std::ssize(hazards) || hazards[id].huge)
        continue;
      const auto [known, is_new] = narrowed.try_emplace({id, dtype});
      if (is_new) known->second = graph.add_constant(convert(*graph[id].constant, dtype), graph[id].name);
      id = known->second;
    }
  }
}

Multiply safe_multiply(const Graph& graph, const Node& node, const Precisions& precisions,
                       const std::vector<Hazards>& hazards) {
  if (node.is_scaled_product() || (node.as<SparseConv>() && is_integer(graph[node.inputs[0]].dtype)))
    return Multiply::kExact;
  const Precision precision = precisions.of(node.origins);
  const Multiply multiply = multiply_for(graph, node, precision);
  if (precisions.asked_of(node.origins)) return multiply;
  const bool makes_angles = (node.as<MatMul>() || node.as<Conv>()) && hazards[node.output()].only_angle;
  if (makes_angles || transforms_positions(graph, node, hazards) || precisions.is_island_product(node.origins))
    return Multiply::kExact;
  const bool overflows = (hazards[node.inputs[0]] | hazards[node.inputs[1]]).exceeds_float16();
  return multiply == Multiply::kF16 && precision != Precision::kTf32 && overflows ? Multiply::kTf32 : multiply;
}

void apply_within(Graph& graph, const Precisions& precisions, const NestedHazards& nested) {
  const std::vector<Hazards>& hazards = nested.of_value;
  auto next_body = nested.of_body.begin();
  for (Node& node : graph.nodes) {
    change_bodies(node, [&](Graph& body) { apply_within(body, precisions, *next_body++); });
    if (auto* conv = node.as<Conv>()) conv->multiply = safe_multiply(graph, node, precisions, hazards);
    if (auto* matmul = node.as<MatMul>()) matmul->multiply = safe_multiply(graph, node, precisions, hazards);
    if (auto* sparse = node.as<SparseConv>()) sparse->multiply = safe_multiply(graph, node, precisions, hazards);
    if (auto* recur = node.as<Recur>()) recur->multiply = safe_multiply(graph, node, precisions, hazards);
    if (auto* attention = node.as<Attention>())
      attention->multiply = multiply_for(graph, node, precisions.of(node.origins));
  }
  choose_types(graph, precisions, hazards);
  narrow_tables(graph, hazards);
}

}  // namespace

void apply_precision(Graph& graph, const Precisions& precisions) {
  apply_within(graph, precisions, find_nested_hazards(graph));
}

}  // namespace tenon
