// conv(select(every position is inside x, x[position - before], 0)) -> conv(x) with more padding
#include "ir/expr_match.h"
#include "passes/passes.h"

namespace tenon {
namespace {

using Kind = Expr::Kind;

/// Far above any real padding, and far enough below a window's limit.
constexpr int64_t kMostPadding = 1 << 16;

std::optional<Dim> size_in(const Expr& expr) {
  if (expr->kind == Kind::kSize) return expr->size;
  return expr->kind == Kind::kConstant && expr.type() == DType::kI64 ? std::optional<Dim>(expr->integer) : std::nullopt;
}

/// `before`, if the position is the output's along `axis` less that.
std::optional<Dim> shift_of(const Expr& position, int axis) {
  const bool is_shifted = is_apply(position, ScalarOp::kSubtract);
  const Expr& index = is_shifted ? position->operands[0] : position;
  if (index->kind != Kind::kIndex || index->index != axis) return std::nullopt;
  return is_shifted ? size_in(position->operands[1]) : Dim(0);
}

/// Which ends of which axes a condition keeps the position within.
struct Guards {
  std::vector<bool> low, high;
};

/// False unless `condition` is a conjunction of `0 <= position[axis]` and `position[axis] < shape[axis]`.
bool find_guards(const Expr& condition, const std::vector<Dim>& shifts, const Shape& shape, Guards& guards) {
  if (is_apply(condition, ScalarOp::kAnd))
    return find_guards(condition->operands[0], shifts, shape, guards) &&
           find_guards(condition->operands[1], shifts, shape, guards);
  const bool is_low = is_apply(condition, ScalarOp::kLessEqual);
  if (!is_low && !is_apply(condition, ScalarOp::kLess)) return false;
  const Expr &position = condition->operands[is_low ? 1 : 0], &bound = condition->operands[is_low ? 0 : 1];
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shift_of(position, axis) != shifts[axis] || size_in(bound) != (is_low ? 0 : shape[axis])) continue;
    (is_low ? guards.low : guards.high)[axis] = true;
    return true;
  }
  return false;
}

void absorb(const Graph& graph, const Node& pad, Node& conv) {
  const Expr& expr = pad.as<Map>()->expr;
  if (expr->kind != Kind::kSelect || expr->depth > 2 * kMaxRank) return;
  const Expr &element = expr->operands[1], &fill = expr->operands[2];
  if (element->kind != Kind::kFetch || fill->kind != Kind::kConstant || fill->real != 0) return;
  const ValueId x = pad.inputs[element->index];
  const Shape &shape = graph[x].shape, &padded = graph[pad.output()].shape;
  if (shape.size() != padded.size()) return;

  std::vector<Dim> shifts;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const std::optional<Dim> shift = shift_of(element->operands[axis], axis);
    if (!shift) return;
    shifts.push_back(*shift);
  }
  Guards guards{std::vector<bool>(shape.size()), std::vector<bool>(shape.size())};
  if (!find_guards(expr->operands[0], shifts, shape, guards)) return;

  Window window = conv.as<Conv>()->window;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim &before = shifts[axis], after = padded[axis] - shape[axis] - before;
    if (before == 0 && after == 0) continue;
    if (axis < 2 || (before != 0 && !guards.low[axis]) || (after != 0 && !guards.high[axis])) return;
    WindowAxis& along = window[axis - 2];
    along.pad_before = along.pad_before + before;
    along.pad_after = along.pad_after + after;
    for (const Dim& amount : {before, after, along.pad_before, along.pad_after})
      if (amount.min() < 0 || amount.max() > kMostPadding) return;
  }
  conv.as<Conv>()->window = window;
  conv.inputs[0] = x;
  conv.origins.insert(conv.origins.begin(), pad.origins.begin(), pad.origins.end());
}

}  // namespace

void fold_padding(Graph& graph) {
  const Uses uses(graph);
  for (Node& node : graph.nodes) {
    if (node.as<Conv>() == nullptr) continue;
    const int producer = uses.producer[node.inputs[0]];
    if (producer >= 0 && graph.nodes[producer].as<Map>() != nullptr) absorb(graph, graph.nodes[producer], node);
  }
  remove_dead_code(graph);
}

}  // namespace tenon
