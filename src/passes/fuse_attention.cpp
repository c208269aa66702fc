// matmul(softmax(masks and scales of matmul(q, k^T)), v) -> attention(q, k, v, mask)
//
// Reshapes may stand between the steps, and literal factors on q and k join the scale. The second product may be
// turned, as matmul(v^T, weights^T).
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/tensor.h"
#include "ir/expr_match.h"
#include "ir/few_queries.h"
#include "passes/gpu_passes.h"
#include "passes/regrouping.h"
#include "passes/scores.h"

namespace tenon {
namespace {

using Kind = Expr::Kind;
using Path = std::vector<const Node*>;

constexpr size_t kLongestPath = 8;

bool is_head_size(const Dim& size) { return size.is_constant() && size.constant() > 0 && size.constant() <= 512; }

/// One kernel is quicker for a step of decoding, and on the tensor cores up to some size of head. Elsewhere three are,
/// but not at the price of a large tensor of scores.
bool is_worth_fusing(const Shape& scores, int64_t head_size, Multiply multiply) {
  if (has_few_queries({1, 1, scores[scores.size() - 2]})) return true;
  if (multiply == Multiply::kExact) return are_too_many_scores(scores);
  return head_size <= (multiply == Multiply::kTf32 ? 128 : 256) || are_too_many_scores(scores);
}

Expr without_rounding(const Expr& expr) {
  const bool rounds =
      expr->kind == Kind::kCast && expr.type() == DType::kF32 && expr->operands[0].type() == expr.type();
  return rounds ? without_rounding(expr->operands[0]) : expr;
}

class AttentionMatcher {
 public:
  AttentionMatcher(Rewriter& rewriter, const Precisions& precisions) : r_(rewriter), precisions_(precisions) {}

  std::optional<ValueId> match(const Node& second) {
    Path after, before;
    if (second.bias() || !find_path<Softmax>(second.inputs[0], after)) return std::nullopt;
    const Node& softmax = *after.front();
    if (!find_path<MatMul>(softmax.inputs[0], before)) return std::nullopt;
    const Node& first = *before.front();
    if (first.is_scaled_product()) return std::nullopt;
    const Shape shape = r_.shape(first.output()), soft = r_.shape(softmax.output()), result = r_.shape(second.output());
    if (softmax.as<Softmax>()->log || softmax.as<Softmax>()->axis != std::ssize(soft) - 1 ||
        soft.back() != shape.back() || r_[second.inputs[0]].shape != shape || product(shape).max() == 0 ||
        !std::equal(shape.begin(), shape.end() - 1, result.begin()) || !is_head_size(result.back()) ||
        !is_head_size(r_[first.inputs[0]].shape.back()) || second.inputs[0] == second.inputs[1])
      return std::nullopt;

    for (const Path* path : {&before, &after})
      for (const Node* node : *path) r_.absorb(*node);
    r_.absorb(second);
    const Precision precision = precisions_.of(r_.origins());
    const Multiply multiply = multiply_for(r_.graph(), first, precision);
    const int64_t head_size = std::max(result.back().constant(), r_[first.inputs[0]].shape.back().constant());
    if (computed_type(r_.dtype(second.output())) != DType::kF32 || !is_worth_fusing(shape, head_size, multiply) ||
        multiply != multiply_for(r_.graph(), second, precision))
      return std::nullopt;

    const std::optional<Scores> scores = follow_scores(before);
    if (!scores) return std::nullopt;
    op_ = {scores->scale, multiply};
    for (size_t i = 1; i < after.size(); ++i)
      if (after[i]->as<Map>() && !keeps_weights(*after[i], after[i - 1]->output(), *scores)) return std::nullopt;
    return build(first, second, scores->mask, soft);
  }

 private:
  /// The nodes from a `Start` to `x`: then only maps and reshapes, and nothing else reads what they make.
  template <class Start>
  bool find_path(ValueId x, Path& path, size_t depth = 0) {
    const Node* node = r_.producer(x);
    if (node == nullptr || depth == kLongestPath || !r_.sole_reader(x) || ++visits_ > kLongestPath * kLongestPath)
      return false;
    const auto leads_there = [&](ValueId id) {
      return (node->as<Reshape>() || (node->as<Map>() && r_[id].shape == r_[x].shape)) &&
             find_path<Start>(id, path, depth + 1);
    };
    if (!node->as<Start>() && std::ranges::none_of(node->inputs, leads_there)) return false;
    path.push_back(node);
    return true;
  }

  std::optional<Scores> follow_scores(const Path& path) {
    std::optional<Scores> scores = Scores{};
    // A mask with just one row has been folded into the product as its bias.
    if (const Node& first = *path.front(); first.bias()) {
      Shape row(r_.rank(first.output()), 1);
      row.back() = r_[first.output()].shape.back();
      scores->mask = r_.reshape(*first.bias(), row);
    }
    for (size_t i = 1; i < path.size() && scores; ++i) {
      const ValueId x = path[i - 1]->output();
      if (path[i]->as<Map>())
        scores = scores_after(r_, *path[i], x, *scores);
      else if (scores->mask)
        scores->mask = reshape_operand(r_, *scores->mask, r_.shape(x), r_.shape(path[i]->output()));
    }
    return scores;
  }

  /// Whether the map only rounds the softmax's weights, or zeroes the rows that see no key.
  bool keeps_weights(const Node& map, ValueId weights, const Scores& scores) {
    const auto is_weights = [&](const Expr& expr) {
      const Expr& bare = without_rounding(expr);
      return bare->kind == Kind::kInput && map.inputs[bare->index] == weights;
    };
    const Expr& expr = without_rounding(map.as<Map>()->expr);
    if (is_weights(expr)) return true;
    if (expr->kind != Kind::kSelect || !is_literal(expr->operands[1], 0) || !is_weights(expr->operands[2]))
      return false;
    const Expr& test = expr->operands[0];
    if (test->kind != Kind::kApply) return false;
    op_.zero_masked_rows = true;
    if (test->op == ScalarOp::kIsNan) return is_weights(test->operands[0]);
    if (test->op != ScalarOp::kEqual || !is_literal(test->operands[1], -HUGE_VAL) ||
        test->operands[0]->kind != Kind::kInput || !scores.mask)
      return false;
    return is_row_maximum(map.inputs[test->operands[0]->index], *scores.mask);
  }

  bool is_row_maximum(ValueId maximum, ValueId mask) const {
    if (const Node* node = r_.made_by<Reduce>(maximum))
      return node->inputs[0] == mask && node->as<Reduce>()->reduction == Reduction::kMax &&
             node->as<Reduce>()->axes == std::vector{r_.rank(mask) - 1};
    Shape rows = r_.shape(mask);
    rows.back() = 1;
    if (!r_[maximum].constant || !r_[mask].constant || r_[maximum].shape != rows) return false;
    const std::vector<double> maxima = to_doubles(*r_[maximum].constant), elements = to_doubles(*r_[mask].constant);
    const size_t length = elements.size() / maxima.size();
    for (size_t row = 0; row < maxima.size(); ++row)
      if (maxima[row] != std::ranges::max(std::span(elements).subspan(row * length, length))) return false;
    return true;
  }

  /// `x` without a literal factor that lies behind its views. The factor goes into the scale.
  ValueId unscaled(ValueId x, size_t depth = 0) {
    const Node* node = r_.producer(x);
    if (node == nullptr || depth == kLongestPath || !r_.sole_reader(x) || node->inputs.size() != 1) return x;
    const ValueId input = node->inputs[0];
    if (is_view(*node)) {
      const ValueId source = unscaled(input, depth + 1);
      return source == input ? x : r_.repeat_view(*node, source);
    }
    if (!node->as<Map>() || r_[input].shape != r_[x].shape || r_.dtype(input) != r_.dtype(x)) return x;
    const std::optional<Scores> scaled = scores_after(r_, *node, input, {});
    if (!scaled || scaled->mask || mentions(node->as<Map>()->expr, Kind::kCast)) return x;
    op_.scale *= scaled->scale;
    r_.absorb(*node);
    return unscaled(input, depth + 1);
  }

  /// The outer of the two axes that were merged into `axis` of `x`, or 1. Splitting there again needs no copy.
  Dim merged_batch(ValueId x, int axis) const {
    for (size_t depth = 0; depth < kLongestPath; ++depth) {
      const Node* node = r_.producer(x);
      if (node == nullptr || node->inputs.size() != 1) break;
      if (const auto* transpose = node->as<Transpose>()) {
        axis = transpose->perm[axis];
      } else if (node->as<Reshape>()) {
        const std::optional<Regrouping> groups = Regrouping::of(r_[node->inputs[0]].shape, r_[x].shape);
        const int64_t parts = groups ? std::ranges::count(groups->to, axis) : 0;
        if (parts == 0) break;
        const size_t outer = std::ranges::find(groups->to, axis) - groups->to.begin();
        if (parts > 1) return groups->fine[outer];
        if (r_[node->inputs[0]].shape[groups->from[outer]] != groups->fine[outer]) break;
        axis = groups->from[outer];
      } else if (!node->as<Map>() || r_[node->inputs[0]].shape != r_[x].shape) {
        break;
      }
      x = node->inputs[0];
    }
    return 1;
  }

  /// [B, H] for a product whose result has this shape.
  Shape batch_and_heads(const Node& first, const Shape& shape) const {
    if (shape.size() == 2) return {1, 1};
    if (shape.size() > 3) return {product(std::span(shape).first(shape.size() - 3)), shape[shape.size() - 3]};
    const Dim batch = merged_batch(first.inputs[0], 0);
    return {batch, floor_div(shape[0], batch)};
  }

  /// An operand of a product with this shape, as [B, H, rows, columns].
  ValueId by_head(ValueId x, Shape shape, Shape outer) {
    const Shape own = r_.shape(x);
    std::copy(own.end() - 2, own.end(), shape.end() - 2);
    outer.insert(outer.end(), own.end() - 2, own.end());
    return r_.reshape(r_.broadcast_to(x, shape), outer);
  }

  ValueId build(const Node& first, const Node& second, std::optional<ValueId> mask, const Shape& softmax_shape) {
    const Shape shape = r_.shape(first.output()), outer = batch_and_heads(first, shape);
    Shape scores = outer, result = outer;
    scores.insert(scores.end(), shape.end() - 2, shape.end());
    result.insert(result.end(), {scores[2], r_[second.output()].shape.back()});
    std::vector<ValueId> inputs = {by_head(unscaled(first.inputs[0]), shape, outer),
                                   r_.transpose(by_head(unscaled(first.inputs[1]), shape, outer), {0, 1, 3, 2}),
                                   by_head(second.inputs[1], shape, outer)};
    if (mask) inputs.push_back(reshape_operand(r_, *mask, softmax_shape, scores));
    return r_.reshape(r_.add(op_, inputs, r_.dtype(second.output()), result), r_.shape(second.output()));
  }

  Rewriter& r_;
  const Precisions& precisions_;
  Attention op_;
  size_t visits_ = 0;
};

/// matmul(a, transpose(softmax)) -> transpose(matmul(softmax, transpose(a)))
std::optional<ValueId> put_weights_first(Rewriter& r, const Node& node) {
  const Node* turn = node.as<MatMul>() && !node.bias() ? r.made_by<Transpose>(node.inputs[1]) : nullptr;
  if (turn == nullptr || !r.made_by<Softmax>(turn->inputs[0])) return std::nullopt;
  std::vector<int> swap(r.rank(node.output()));
  std::iota(swap.begin(), swap.end(), 0);
  std::swap(swap.back(), swap.end()[-2]);
  if (turn->as<Transpose>()->perm != swap) return std::nullopt;
  Shape shape = r.shape(node.output());
  std::swap(shape.back(), shape.end()[-2]);
  r.absorb(*turn);
  const std::vector<ValueId> operands = {turn->inputs[0], r.transpose(node.inputs[0], swap)};
  return r.transpose(r.add(node.op, operands, r.dtype(node.output()), shape), swap);
}

}  // namespace

void fuse_attention(Graph& graph, const Precisions& precisions) {
  Rewriter::apply(graph, put_weights_first);
  Rewriter::apply(graph, [&](Rewriter& r, const Node& node) {
    return node.as<MatMul>() ? AttentionMatcher(r, precisions).match(node) : std::nullopt;
  });
}

}  // namespace tenon
