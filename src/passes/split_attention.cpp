// attention(q, k, v, mask) -> matmul(softmax(scale * matmul(q, k^T) + mask), v)
#include <cmath>

#include "ir/few_queries.h"
#include "ir/host_steps.h"
#include "passes/passes.h"
#include "passes/scores.h"

namespace tenon {
namespace {

std::optional<ValueId> split_in_tf32(Rewriter& r, const Node& node) {
  const auto* op = node.as<Attention>();
  if (op == nullptr || op->multiply != Multiply::kTf32 || has_few_queries(r[node.inputs[0]].shape)) return std::nullopt;
  const Shape result = r.shape(node.output());
  const Shape shape = {result[0], result[1], result[2], r[node.inputs[1]].shape[2]};
  if (are_too_many_scores(shape) || shape[3].min() == 0) return std::nullopt;
  const auto for_each_head = [&](ValueId id) {
    const Shape own = r.shape(id);
    if (own[1] == shape[1]) return id;
    const ValueId repeated = r.broadcast_to(r.reshape(id, {own[0], own[1], 1, own[2], own[3]}),
                                            {own[0], own[1], floor_div(shape[1], own[1]), own[2], own[3]});
    return r.reshape(repeated, {own[0], shape[1], own[2], own[3]});
  };
  const MatMul multiply = {op->multiply};
  std::vector<ValueId> terms = {
      r.add(multiply, {node.inputs[0], r.transpose(for_each_head(node.inputs[1]), {0, 1, 3, 2})}, DType::kF32, shape)};
  Expr score = Expr::input(0, DType::kF32) * Expr::constant(DType::kF32, op->scale);
  if (node.mask()) terms.push_back(*node.mask()), score = score + Expr::input(1, DType::kF32);
  const ValueId scores = r.add(Map{score}, terms, DType::kF32, shape);
  ValueId weights = r.softmax(scores, 3);
  if (op->zero_masked_rows)
    weights = r.elementwise({weights, r.reduce(scores, Reduction::kMax, {3})},
                            [](auto x) { return select(x[1] <= x[1].like(-HUGE_VAL), x[0].like(0), x[0]); });
  return r.add(multiply, {weights, for_each_head(node.inputs[2])}, r.dtype(node.output()), result);
}

}  // namespace

void split_tf32_attention(Graph& graph) {
  if (has_host_steps(graph)) return for_each_stretch(graph, split_tf32_attention);
  Rewriter::apply(graph, split_in_tf32);
}

}  // namespace tenon
