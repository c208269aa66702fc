// a few rows of mlp(x) -> mlp(those rows of x), where nothing else reads the other rows
//
// A two-stage DETR works out a box for every position, and keeps those of the few hundred best.
#include <algorithm>

#include "ir/expr_match.h"
#include "passes/gpu_passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

constexpr int kMostRowLayers = 8;
/// The layers then wait for the choice of rows, where they could have run beside it, so they must save some time.
constexpr double kFewestSavedProducts = 2e9;

bool is_index_along(const Expr& expr, int axis) { return expr->kind == Expr::Kind::kIndex && expr->index == axis; }

/// The fetch with its places simplified, if it takes whole rows, whose places do not depend on the column.
std::optional<Expr> as_fetch_of_rows(const Expr& fetch, int rank) {
  if (std::ssize(fetch->operands) != rank || !is_index_along(fetch->operands.back(), rank - 1)) return std::nullopt;
  // That is what tiling the indices along the columns leaves.
  Expr plain = rewrite(fetch, [](const Expr& part) {
    const bool is_zero = is_apply(part, ScalarOp::kRemainder) && part->operands[0]->kind == Expr::Kind::kIndex &&
                         is_literal(part->operands[1]) && part->operands[1]->integer == 1;
    return is_zero ? Expr::integer(0) : part;
  });
  const auto may_follow_column = [&](const TapeStep& step) {
    return step.expr->kind == Expr::Kind::kInput || is_index_along(step.expr, rank - 1);
  };
  for (int axis = 0; axis + 1 < rank; ++axis)
    if (std::ranges::any_of(to_tape(plain->operands[axis]), may_follow_column)) return std::nullopt;
  return plain;
}

class RowGatherer {
 public:
  RowGatherer(Rewriter& rewriter, const Node& map, Expr fetch) : r_(rewriter), map_(map), fetch_(std::move(fetch)) {}

  double products_per_row() const { return products_per_row_; }

  ValueId rows_of(ValueId x, int depth) {
    Shape shape = r_.shape(map_.output());
    shape.back() = r_[x].shape.back();
    if (product(r_[x].shape) == shape.back()) return x;
    const Node* const layer = r_.sole_reader(x) && depth < kMostRowLayers ? r_.producer(x) : nullptr;
    if (layer == nullptr || !works_by_row(*layer)) {
      std::vector<ValueId> inputs = map_.inputs;
      inputs[fetch_->index] = x;
      return r_.add(Map{Expr::fetch(fetch_->index, r_.dtype(x), fetch_->operands)}, inputs, r_.dtype(x), shape);
    }
    std::vector<ValueId> inputs = layer->inputs;
    for (ValueId& id : std::span(inputs).first(layer->as<Map>() ? inputs.size() : 1)) id = rows_of(id, depth + 1);
    if (layer->as<MatMul>()) products_per_row_ += static_cast<double>(r_[inputs[1]].constant->count());
    const ValueId y = r_.add(layer->op, inputs, r_.dtype(x), shape);
    r_.graph().nodes.back().origins = layer->origins;
    return y;
  }

 private:
  bool works_by_row(const Node& node) const {
    if (const auto* map = node.as<Map>())
      return !mentions(map->expr, Expr::Kind::kIndex) && !mentions(map->expr, Expr::Kind::kFetch);
    return node.as<MatMul>() && has_one_fixed_matrix(r_, node);
  }

  Rewriter& r_;
  const Node& map_;
  const Expr fetch_;
  double products_per_row_ = 0;
};

std::optional<ValueId> gather_first(Rewriter& r, const Node& node, int input) {
  const auto reads_it = [&](const Expr& part) {
    return (part->kind == Expr::Kind::kInput || part->kind == Expr::Kind::kFetch) && part->index == input;
  };
  const ValueId x = node.inputs[input];
  const Shape all = r.shape(x), few = r.shape(node.output());
  if (all.size() < 2 || all.size() != few.size() || all.back() != few.back() || product(all).min() == 0 ||
      product(all).typical() < 4 * product(few).typical() || std::ranges::count(node.inputs, x) > 1)
    return std::nullopt;
  std::vector<TapeStep> reads = to_tape(node.as<Map>()->expr);
  std::erase_if(reads, [&](const TapeStep& step) { return !reads_it(step.expr); });
  const std::optional<Expr> fetch = reads.size() == 1 ? as_fetch_of_rows(reads[0].expr, r.rank(x)) : std::nullopt;
  if (!fetch) return std::nullopt;

  RowGatherer gatherer(r, node, *fetch);
  std::vector<ValueId> inputs = node.inputs;
  inputs[input] = gatherer.rows_of(x, 0);
  const int64_t rows = product(all).typical() / all.back().typical();
  if (gatherer.products_per_row() * static_cast<double>(rows) < kFewestSavedProducts) return std::nullopt;
  const Expr rest = rewrite(node.as<Map>()->expr,
                            [&](const Expr& part) { return reads_it(part) ? Expr::input(input, r.dtype(x)) : part; });
  return r.add(Map{rest}, inputs, r.dtype(node.output()), few);
}

}  // namespace

void gather_rows_first(Graph& graph) {
  Rewriter::apply(graph, [](Rewriter& r, const Node& node) -> std::optional<ValueId> {
    for (int input = 0; node.as<Map>() && input < std::ssize(node.inputs); ++input)
      if (const std::optional<ValueId> result = gather_first(r, node, input)) return result;
    return std::nullopt;
  });
}

}  // namespace tenon
