// Strides can always split an axis, but merge two only if they lie side by side in memory. These rules move splits
// towards the kernel that makes a tensor, where they undo the merges that would have cost a copy.
//
// reshape(transpose(x)) that splits -> reshape(transpose(reshape(x))), where the outer reshape only merges
// reshape(matmul(x, w)) that splits rows -> matmul(reshape(x), w)
// matmul(transpose(x) of rows, w) -> transpose(matmul(x, w))
// matmul(reshape(x) that merges batches, w) -> reshape(matmul(x, reshape(w))), for a constant w of each batch
// norm(reshape(x)) that merges -> reshape(norm(reshape(x) that only splits)), for group norm
#include <algorithm>
#include <numeric>

#include "passes/gpu_passes.h"
#include "passes/regrouping.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

std::optional<ValueId> split_before_transpose(Rewriter& r, const Node& reshape) {
  const Node* transpose = r.made_by<Transpose>(reshape.inputs[0]);
  if (transpose == nullptr) return std::nullopt;
  const std::optional<Regrouping> groups = Regrouping::of(r.shape(reshape.inputs[0]), r.shape(reshape.output()));
  if (!groups || !groups->splits()) return std::nullopt;

  const auto source_axis = [&](int fine) { return transpose->as<Transpose>()->perm[groups->from[fine]]; };
  std::vector<int> order(groups->fine.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, source_axis);
  Shape split;
  for (const int fine : order) split.push_back(groups->fine[fine]);
  r.absorb(*transpose);
  return r.reshape(r.transpose(r.reshape(transpose->inputs[0], split), inverse_of(order)), r.shape(reshape.output()));
}

/// Whether one matrix serves the whole batch, so that all axes but the last are just rows.
bool has_one_matrix(const Rewriter& r, const Node& matmul) {
  const Shape& shape = r[matmul.inputs[1]].shape;
  return product(std::span(shape).first(shape.size() - 2)) == 1;
}

/// The product with `rows` as its left operand.
ValueId multiply_rows(Rewriter& r, const Node& matmul, ValueId rows) {
  Shape matrix(r.rank(rows) - 2, 1), shape = r.shape(rows);
  matrix.push_back(shape.back());
  shape.back() = r[matmul.output()].shape.back();
  matrix.push_back(shape.back());
  std::vector<ValueId> inputs = matmul.inputs;
  inputs[0] = rows, inputs[1] = r.reshape(inputs[1], matrix);
  r.absorb(matmul);
  return r.add(matmul.op, inputs, r.dtype(matmul.output()), shape);
}

std::optional<ValueId> split_before_product(Rewriter& r, const Node& reshape) {
  const Node* matmul = r.made_by<MatMul>(reshape.inputs[0]);
  if (matmul == nullptr || !r.sole_reader(matmul->output()) || !has_one_matrix(r, *matmul)) return std::nullopt;
  const Shape from = r.shape(matmul->output());
  Shape to = r.shape(reshape.output());
  const std::optional<Regrouping> groups = Regrouping::of(from, to);
  if (!groups || !groups->splits() || groups->merges() || from.back() != to.back()) return std::nullopt;
  to.back() = r[matmul->inputs[0]].shape.back();
  return multiply_rows(r, *matmul, r.reshape(matmul->inputs[0], to));
}

std::optional<ValueId> transpose_after_product(Rewriter& r, const Node& matmul) {
  const Node* transpose = r.made_by<Transpose>(matmul.inputs[0]);
  if (transpose == nullptr || !r[matmul.inputs[1]].constant || !has_one_matrix(r, matmul)) return std::nullopt;
  const std::vector<int>& perm = transpose->as<Transpose>()->perm;
  if (perm.back() != std::ssize(perm) - 1) return std::nullopt;
  return r.transpose(multiply_rows(r, matmul, transpose->inputs[0]), perm);
}

std::optional<ValueId> merge_after_product(Rewriter& r, const Node& matmul) {
  const Node* reshape = r.made_by<Reshape>(matmul.inputs[0]);
  if (reshape == nullptr || !r.made_by<Transpose>(reshape->inputs[0]) || !r[matmul.inputs[1]].constant)
    return std::nullopt;
  const Shape merged = r.shape(matmul.inputs[0]), split = r.shape(reshape->inputs[0]),
              result = r.shape(matmul.output());
  Shape matrices = r.shape(matmul.inputs[1]);
  if (merged.size() != 3 || split.size() != 4 || split[2] != merged[1] || split[3] != merged[2] ||
      matrices[0] != merged[0] || !split[0].is_constant() || !split[1].is_constant() || has_one_matrix(r, matmul))
    return std::nullopt;
  std::vector<ValueId> inputs = matmul.inputs;
  inputs[0] = reshape->inputs[0], inputs[1] = r.reshape(inputs[1], {split[0], split[1], matrices[1], matrices[2]});
  return r.reshape(r.add(matmul.op, inputs, r.dtype(matmul.output()), {split[0], split[1], result[1], result[2]}),
                   result);
}

std::optional<ValueId> merge_after_norm(Rewriter& r, const Node& node) {
  const Node* reshape = r.made_by<Reshape>(node.inputs[0]);
  if (reshape == nullptr) return std::nullopt;
  const std::optional<Regrouping> groups = Regrouping::of(r.shape(reshape->inputs[0]), r.shape(node.output()));
  if (!groups || !groups->merges()) return std::nullopt;
  Norm norm = *node.as<Norm>();
  norm.axes.clear();
  for (int fine = 0; fine < std::ssize(groups->fine); ++fine)
    if (std::ranges::count(node.as<Norm>()->axes, groups->to[fine]) > 0) norm.axes.push_back(fine);
  const ValueId y = r.add(norm, {r.reshape(reshape->inputs[0], groups->fine)}, r.dtype(node.output()), groups->fine);
  return r.reshape(y, r.shape(node.output()));
}

}  // namespace

bool move_views(Graph& graph) {
  return Rewriter::apply(graph, [](Rewriter& r, const Node& node) -> std::optional<ValueId> {
    if (node.as<MatMul>())
      return r.made_by<Reshape>(node.inputs[0]) ? merge_after_product(r, node) : transpose_after_product(r, node);
    if (node.as<Norm>()) return merge_after_norm(r, node);
    if (!node.as<Reshape>()) return std::nullopt;
    return r.made_by<MatMul>(node.inputs[0]) ? split_before_product(r, node) : split_before_transpose(r, node);
  });
}

}  // namespace tenon
