#include "ir/partners.h"

#include "ir/expr_match.h"

namespace tenon {
namespace {

Expr in_own_row(int input, DType stored, int rank, const Expr& column) {
  std::vector<Expr> position;
  position.reserve(rank);
  for (int axis = 0; axis < rank - 1; ++axis) position.push_back(Expr::index(axis));
  position.push_back(column);
  return Expr::fetch(input, stored, std::move(position));
}

/// The literal in `a op literal`.
std::optional<int64_t> positive_operand(const Expr& expr, ScalarOp op) {
  if (!is_apply(expr, op) || !is_literal(expr->operands[1]) || expr->operands[1]->integer < 1) return std::nullopt;
  return expr->operands[1]->integer;
}

bool is_spelt_alike(const Expr& a, const Expr& b) { return to_string(a) == to_string(b); }

}  // namespace

Expr own_column(int input, DType stored, int rank, const Partners& partners) {
  return partners.merges ? in_own_row(input, stored, rank, Expr::index(rank - 1)) : Expr::input(input, stored);
}

Expr partner_column(int input, DType stored, int rank, const Partners& partners) {
  const Expr column = Expr::index(rank - 1), distance = Expr::integer(partners.distance);
  const Expr is_first = apply(ScalarOp::kRemainder, column, Expr::integer(2 * partners.distance)) < distance;
  return in_own_row(input, stored, rank,
                    partners.merges ? column + distance : select(is_first, column + distance, column - distance));
}

bool is_partner_column(const Expr& read) {
  return read->kind == Expr::Kind::kFetch && read->operands.back()->kind != Expr::Kind::kIndex;
}

std::optional<Partners> partners_in(const Graph& graph, const Node& map, ValueId product) {
  const Value& all = graph[product];
  Shape shape = graph[map.output()].shape;
  if (shape.empty() || shape.size() != all.shape.size() || !shape.back().is_constant()) return std::nullopt;
  std::vector<Expr> reads;
  std::optional<Partners> partners;
  for (const TapeStep& step : to_tape(map.as<Map>()->expr)) {
    const Expr& read = step.expr;
    if ((read->kind != Expr::Kind::kInput && read->kind != Expr::Kind::kFetch) || map.inputs[read->index] != product)
      continue;
    reads.push_back(read);
    if (!is_partner_column(read)) continue;
    const Expr& column = read->operands.back();
    const bool merges = column->kind != Expr::Kind::kSelect;
    const std::optional<int64_t> distance = positive_operand(merges ? column : column->operands[1], ScalarOp::kAdd);
    if (!distance || *distance > shape.back().constant()) return std::nullopt;
    partners = Partners{*distance, merges};
  }
  if (!partners) return std::nullopt;
  if (partners->merges) shape.back() = shape.back() * 2;
  if (shape != all.shape || !shape.back().is_multiple_of(2 * partners->distance)) return std::nullopt;
  for (const Expr& read : reads) {
    const auto spell = is_partner_column(read) ? partner_column : own_column;
    if (!is_spelt_alike(read, spell(read->index, all.dtype, all.rank(), *partners))) return std::nullopt;
  }
  return partners;
}

Expr repeating_column(int input, DType stored, int rank, int64_t period) {
  return in_own_row(input, stored, rank, apply(ScalarOp::kRemainder, Expr::index(rank - 1), Expr::integer(period)));
}

std::optional<int64_t> period_of(const Expr& read) {
  if (read->kind != Expr::Kind::kFetch || read->operands.empty()) return std::nullopt;
  const std::optional<int64_t> period = positive_operand(read->operands.back(), ScalarOp::kRemainder);
  const int rank = static_cast<int>(read->operands.size());
  return period && is_spelt_alike(read, repeating_column(read->index, read.type(), rank, *period)) ? period
                                                                                                   : std::nullopt;
}

}  // namespace tenon
