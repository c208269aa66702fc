// map(a map of indices or flags, perhaps behind views) -> one map
// attention(q, k, v, mask) -> the same with a mask no larger than its formula needs, or with none if it is zero
//
// Exporters build a padding mask from ranges, gathers and comparisons. With dynamic sizes none of that folds: it takes
// ten kernels, and hides that all rows of the mask are the same.
#include <algorithm>

#include "base/tensor.h"
#include "ir/expr_match.h"
#include "passes/gpu_passes.h"
#include "passes/scores.h"

namespace tenon {
namespace {

using Kind = Expr::Kind;
using Position = std::vector<Expr>;

/// Bounds on what one map takes in, which also keep the time linear.
constexpr size_t kMostInlinedSteps = 96, kMostInlinedInputs = 8, kMostVisits = 32;
constexpr int64_t kLargestScannedConstant = int64_t{1} << 16;

bool is_integer_literal(const Expr& expr, int64_t value) {
  return expr->kind == Kind::kConstant && !is_float(expr.type()) && expr->integer == value;
}

std::optional<Expr> sole_element(const Value& value) {
  if (!value.constant || value.constant->count() == 0 || value.constant->count() > kLargestScannedConstant)
    return std::nullopt;
  const Tensor& tensor = *value.constant;
  if (!std::equal(tensor.data() + size_of(value.dtype), tensor.data() + tensor.size_bytes(), tensor.data()))
    return std::nullopt;
  return is_float(value.dtype) ? Expr::constant(value.dtype, to_doubles(tensor).front())
                               : Expr::integer(to_integers(tensor).front(), value.dtype);
}

/// One operation, without the parts that positions make needless: they are never negative.
Expr simplified(const Expr& part) {
  const std::vector<Expr>& x = part->operands;
  if (part->kind == Kind::kSelect && x[0]->kind == Kind::kConstant) return x[0]->integer != 0 ? x[1] : x[2];
  if (part->kind != Kind::kApply || x.size() != 2) return part;
  const auto without = [&](int64_t identity) {
    return is_integer_literal(x[0], identity) ? x[1] : is_integer_literal(x[1], identity) ? x[0] : part;
  };
  const auto truth_if = [&](const Expr& position, const Expr& zero, bool truth) {
    return position->kind == Kind::kIndex && is_integer_literal(zero, 0) ? Expr::integer(truth, DType::kBool) : part;
  };
  switch (part->op) {
    case ScalarOp::kAdd: return without(0);
    case ScalarOp::kMultiply: return without(1);
    case ScalarOp::kAnd: return part.type() == DType::kBool ? without(1) : part;
    case ScalarOp::kLess: return truth_if(x[0], x[1], false);
    case ScalarOp::kLessEqual: return truth_if(x[1], x[0], true);
    default: return part;
  }
}

bool reads_no_floats(const Rewriter& r, const Node& node) {
  return std::ranges::none_of(node.inputs, [&](ValueId id) { return is_float(r.dtype(id)); });
}

class Inliner {
 public:
  Inliner(Rewriter& rewriter, const Node& map) : r_(rewriter), map_(map), shape_(r_.shape(map.output())) {}

  std::optional<ValueId> run() {
    Position position;
    for (int axis = 0; axis < std::ssize(shape_); ++axis)
      position.push_back(shape_[axis] == 1 ? Expr::integer(0) : Expr::index(axis));
    const Expr expr = element_of_map(map_, position);
    if (!gained_ || inputs_.size() > kMostInlinedInputs || to_tape(expr).size() > kMostInlinedSteps)
      return std::nullopt;
    return r_.add(Map{expr}, inputs_, r_.dtype(map_.output()), shape_);
  }

 private:
  Expr element_of_map(const Node& map, const Position& position) {
    return rewrite(map.as<Map>()->expr, [&](const Expr& part) {
      if (part->kind == Kind::kIndex) return position[part->index];
      if (is_needless_check(part)) return part->operands[0];
      if (part->kind != Kind::kInput && part->kind != Kind::kFetch) return simplified(part);
      const ValueId id = map.inputs[part->index];
      Position at = part->kind == Kind::kInput ? position : part->operands;
      for (int axis = 0; axis < r_.rank(id); ++axis)
        if (r_[id].shape[axis] == 1) at[axis] = Expr::integer(0);
      return part->kind == Kind::kInput || is_inside(at, r_[id].shape) ? element(id, at) : read(id, at);
    });
  }

  bool is_needless_check(const Expr& part) const {
    if (!is_apply(part, ScalarOp::kValidIndex)) return false;
    const Expr& size = part->operands[1];
    if (size->kind != Kind::kSize && size->kind != Kind::kConstant) return false;
    return is_inside({part->operands[0]}, {size->kind == Kind::kSize ? size->size : Dim(size->integer)});
  }

  bool is_inside(const Position& position, const Shape& shape) const {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Expr& at = position[axis];
      if (!(at->kind == Kind::kIndex && shape_[at->index] == shape[axis]) &&
          !(at->kind == Kind::kConstant && at->integer >= 0 && at->integer < shape[axis].min()))
        return false;
    }
    return true;
  }

  /// `position` lies inside the tensor.
  Expr element(ValueId id, const Position& position) {
    if (const std::optional<Expr> literal = sole_element(r_[id])) {
      gained_ = true;
      return *literal;
    }
    const std::optional<Expr> formula = computed(id, position);
    return formula ? *formula : read(id, position);
  }

  std::optional<Expr> computed(ValueId id, Position position) {
    const Node* node = r_.producer(id);
    if (node == nullptr || ++visits_ > kMostVisits || (r_.dtype(id) != DType::kBool && r_.dtype(id) != DType::kI64))
      return std::nullopt;
    if (node->as<Map>() && reads_no_floats(r_, *node) &&
        to_tape(node->as<Map>()->expr).size() <= kMostInlinedSteps / 4) {
      gained_ = true;
      r_.absorb(*node);
      return element_of_map(*node, position);
    }
    if (node->as<Reshape>()) {
      const std::optional<Position> before = across_unit_axes(position, r_[id].shape, r_[node->inputs[0]].shape);
      return before ? computed(node->inputs[0], *before) : std::nullopt;
    }
    const auto* concat = node->as<Concat>();
    if (concat == nullptr || position[concat->axis]->kind != Kind::kConstant) return std::nullopt;
    int64_t at = position[concat->axis]->integer;
    for (const ValueId part : node->inputs) {
      const Dim& size = r_[part].shape[concat->axis];
      if (!size.is_constant()) break;
      position[concat->axis] = Expr::integer(at);
      if (at < size.constant()) return computed(part, position);
      at -= size.constant();
    }
    return std::nullopt;
  }

  /// The same element's position in `to`, if the shapes differ only in sizes of 1.
  static std::optional<Position> across_unit_axes(const Position& position, const Shape& from, const Shape& to) {
    Position result;
    size_t next = 0;
    for (const Dim& size : to) {
      while (next < from.size() && from[next] == 1) ++next;
      if (size != 1 && (next == from.size() || from[next] != size)) return std::nullopt;
      result.push_back(size == 1 ? Expr::integer(0) : position[next++]);
    }
    return result;
  }

  Expr read(ValueId id, const Position& position) {
    const int index = static_cast<int>(std::ranges::find(inputs_, id) - inputs_.begin());
    if (index == std::ssize(inputs_)) inputs_.push_back(id);
    bool is_aligned = position.size() == shape_.size();
    for (int axis = 0; is_aligned && axis < std::ssize(shape_); ++axis)
      is_aligned = r_[id].shape[axis] == 1 || (position[axis]->kind == Kind::kIndex && position[axis]->index == axis &&
                                               r_[id].shape[axis] == shape_[axis]);
    return is_aligned ? Expr::input(index, r_.dtype(id)) : Expr::fetch(index, r_.dtype(id), position);
  }

  Rewriter& r_;
  const Node& map_;
  const Shape shape_;
  std::vector<ValueId> inputs_;
  size_t visits_ = 0;
  bool gained_ = false;
};

std::optional<ValueId> shrink_mask(Rewriter& r, const Node& node) {
  if (!node.mask()) return std::nullopt;
  std::vector<ValueId> inputs = node.inputs;
  ValueId& mask = inputs[kMaskInput];
  const Node* map = r.made_by<Map>(mask);
  const std::optional<Expr> formula = map != nullptr ? map->as<Map>()->expr : sole_element(r[mask]);
  if (formula && (*formula)->kind == Kind::kConstant && (*formula)->real == 0) {
    inputs.pop_back();
  } else {
    if (map == nullptr) return std::nullopt;
    mask = smallest_map(r, *formula, map->inputs, r.shape(mask));
    if (r[mask].shape == r[*node.mask()].shape) return std::nullopt;
    if (!r.graph().nodes.empty() && r.graph().nodes.back().output() == mask)
      r.graph().nodes.back().origins = map->origins;
  }
  return r.add(node.op, inputs, r.dtype(node.output()), r.shape(node.output()));
}

}  // namespace

bool inline_indices(Graph& graph) {
  return Rewriter::apply(graph, [](Rewriter& r, const Node& node) {
    return node.as<Map>() && reads_no_floats(r, node) ? Inliner(r, node).run() : std::nullopt;
  });
}

void shrink_masks(Graph& graph) { Rewriter::apply(graph, shrink_mask); }

}  // namespace tenon
