// f(matmul(x, a), matmul(x, b)) -> f of the two halves of matmul(x, concat(a, b)), for constant weights
//
// The operands may also be slices of one product. The map is spelt as ir/partners.h has it, so that it becomes the
// product's epilogue, and neither half is stored.
#include <algorithm>

#include "ir/partners.h"
#include "passes/gpu_passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

/// Some columns of a product, which only one map needs.
struct GateOperand {
  int input = 0;  ///< Of the map.
  const Node* product = nullptr;
  Dim start;
  int64_t step = 1;
};

std::optional<GateOperand> gate_operand(const Rewriter& r, const Node& map, int input) {
  const ValueId id = map.inputs[input];
  if (r[id].shape != r[map.output()].shape || r.sole_reader(id) != &map) return std::nullopt;
  GateOperand operand = {input, r.made_by<MatMul>(id)};
  if (const Node* view = r.made_by<Slice>(id)) {
    const ValueId whole = view->inputs[0];
    const Slice& slice = *view->as<Slice>();
    const auto is_for_map = [&](const Node* reader) {
      return reader->as<Slice>() && r.sole_reader(reader->output()) == &map;
    };
    if (r.is_output(whole) || r.readers(whole).size() != 2 || !std::ranges::all_of(r.readers(whole), is_for_map) ||
        !std::equal(r[id].shape.begin(), r[id].shape.end() - 1, r[whole].shape.begin()) ||
        std::ranges::min(slice.steps) < 1 || !slice.starts.back().is_constant())
      return std::nullopt;
    operand = {input, r.made_by<MatMul>(whole), slice.starts.back(), slice.steps.back()};
  }
  return operand.product != nullptr && has_one_fixed_matrix(r, *operand.product) ? std::optional(operand)
                                                                                 : std::nullopt;
}

ValueId joined_product(Rewriter& r, const GateOperand& first, const GateOperand& second, Shape shape) {
  const Dim width = shape.back();
  std::vector<ValueId> weights, biases;
  for (const GateOperand* operand : {&first, &second}) {
    const Node& product = *operand->product;
    const auto columns = [&](ValueId id) {
      const ValueId part = r.slice(id, r.rank(id) - 1, operand->start, width, operand->step);
      return r.dtype(first.product->inputs[1]) == r.dtype(second.product->inputs[1]) && r.rank(id) > 1
                 ? part
                 : r.cast(part, DType::kF32);
    };
    weights.push_back(columns(product.inputs[1]));
    biases.push_back(product.bias() ? columns(*product.bias()) : r.constant(Tensor(DType::kF32, {width.constant()})));
  }
  std::vector<ValueId> inputs = {first.product->inputs[0], r.concat(weights, static_cast<int>(shape.size()) - 1)};
  if (first.product->bias() || second.product->bias()) inputs.push_back(r.concat(biases, 0));
  shape.back() = width * 2;
  r.absorb(*first.product), r.absorb(*second.product);
  const ValueId joined = r.add(first.product->op, inputs, r.dtype(first.product->output()), shape);
  r.graph().nodes.back().origins = r.origins();
  return joined;
}

std::optional<ValueId> join_gate(Rewriter& r, const Node& node, const Precisions& precisions) {
  const auto* map = node.as<Map>();
  const Shape shape = r.shape(node.output());
  if (map == nullptr || shape.empty() || !shape.back().is_constant() || !shape.back().is_multiple_of(8) ||
      shape.back() == 0 || mentions(map->expr, Expr::Kind::kFetch))
    return std::nullopt;
  std::vector<GateOperand> operands;
  for (int input = 0; input < std::ssize(node.inputs); ++input)
    if (const std::optional<GateOperand> operand = gate_operand(r, node, input)) operands.push_back(*operand);
  if (operands.size() != 2) return std::nullopt;
  const Node &first = *operands[0].product, &second = *operands[1].product;
  if (first.inputs[0] != second.inputs[0] || r.dtype(first.output()) != r.dtype(second.output()) ||
      precisions.of(first.origins) != precisions.of(second.origins))
    return std::nullopt;

  std::vector<ValueId> inputs = node.inputs;
  const int own = operands[0].input, other = operands[1].input, rank = static_cast<int>(shape.size());
  inputs[own] = joined_product(r, operands[0], operands[1], shape);
  inputs.erase(inputs.begin() + other);
  const Partners partners = {shape.back().constant(), true};
  const Expr expr = rewrite(map->expr, [&](const Expr& part) {
    if (part->kind != Expr::Kind::kInput) return part;
    if (part->index == own) return own_column(own, part.type(), rank, partners);
    if (part->index == other) return partner_column(own, part.type(), rank, partners);
    return Expr::input(part->index - (part->index > other ? 1 : 0), part.type());
  });
  const ValueId result = r.add(Map{expr}, inputs, r.dtype(node.output()), shape);
  r.graph().nodes.back().origins = node.origins;
  return result;
}

}  // namespace

void join_gates(Graph& graph, const Precisions& precisions) {
  Rewriter::apply(graph, [&](Rewriter& r, const Node& node) { return join_gate(r, node, precisions); });
}

}  // namespace tenon
