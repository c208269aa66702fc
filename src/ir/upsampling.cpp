#include "ir/upsampling.h"

#include <algorithm>

#include "ir/expr_match.h"

namespace tenon {

std::optional<std::vector<int64_t>> repeats_of(const Expr& read, const Shape& from, const Shape& to) {
  if (read->kind != Expr::Kind::kFetch || read->operands.size() != to.size() || from.size() != to.size())
    return std::nullopt;
  std::vector<int64_t> repeats;
  for (int axis = 0; axis < std::ssize(to); ++axis) {
    const Expr& position = read->operands[axis];
    const bool divides = is_apply(position, ScalarOp::kDivide) && is_literal(position->operands[1]);
    const Expr& index = divides ? position->operands[0] : position;
    const int64_t count = divides ? position->operands[1]->integer : 1;
    if (index->kind != Expr::Kind::kIndex || index->index != axis || count < 1 || count > to[axis].max() ||
        floor_div(to[axis], Dim(count)) != from[axis] || !to[axis].is_multiple_of(count))
      return std::nullopt;
    repeats.push_back(count);
  }
  return std::ranges::count(repeats, 1) < std::ssize(repeats) ? std::optional(repeats) : std::nullopt;
}

Expr repeating_fetch(int input, DType dtype, const std::vector<int64_t>& repeats) {
  std::vector<Expr> position;
  position.reserve(repeats.size());
  for (int axis = 0; axis < std::ssize(repeats); ++axis)
    position.push_back(repeats[axis] == 1 ? Expr::index(axis) : Expr::index(axis) / Expr::integer(repeats[axis]));
  return Expr::fetch(input, dtype, std::move(position));
}

std::optional<Upsampled> before_upsampling(const Expr& expr, int input, const Shape& from, const Shape& to) {
  std::optional<std::vector<int64_t>> repeats;
  for (const TapeStep& step : to_tape(expr)) {
    const bool is_fetch = step.expr->kind == Expr::Kind::kFetch;
    if (!is_fetch && (step.expr->kind != Expr::Kind::kInput || step.expr->index != input)) continue;
    repeats = step.expr->index == input ? repeats_of(step.expr, from, to) : std::nullopt;
    if (!repeats) return std::nullopt;
  }
  const Expr value = rewrite(expr, [&](const Expr& part) {
    return part->kind == Expr::Kind::kFetch ? Expr::input(input, part.type()) : part;
  });
  const auto is_position = [](const TapeStep& step) { return step.expr->kind == Expr::Kind::kIndex; };
  if (!repeats || std::ranges::any_of(to_tape(value), is_position)) return std::nullopt;
  return Upsampled{value, *repeats};
}

}  // namespace tenon
