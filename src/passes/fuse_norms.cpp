// d / sqrt(mean(d * d) + epsilon) -> norm(x) where d = x - mean(x), or else norm(d) without centring
//
// The division may also be a product with 1 / sqrt(...) or with the power -0.5.
#include "base/tensor.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace tenon {
namespace {

using Kind = Expr::Kind;

/// A part of a formula that may run across several maps.
struct Term {
  const Node* map = nullptr;         ///< Null for a tensor that no map makes.
  const Expr::Data* part = nullptr;  ///< In `map`.
  std::optional<ValueId> value;      ///< The tensor that holds it, if one does.

  bool is(ScalarOp op) const { return part != nullptr && part->kind == Kind::kApply && part->op == op; }
};

class NormMatcher {
 public:
  explicit NormMatcher(Rewriter& rewriter) : r_(rewriter) {}

  std::optional<ValueId> match(const Node& node) {
    const Term root = {&node, &*node.as<Map>()->expr, node.output()};
    if (root.is(ScalarOp::kDivide) && operand(root, 1).is(ScalarOp::kSqrt))
      return build(node, operand(root, 0), operand(operand(root, 1), 0));
    for (int side = 0; side < 2 && root.is(ScalarOp::kMultiply); ++side)
      if (const std::optional<Term> padded = under_inverse_root(operand(root, side)))
        return build(node, operand(root, 1 - side), *padded);
    return std::nullopt;
  }

 private:
  /// Looks through maps that only widen or broadcast.
  Term term_of(ValueId id) {
    constexpr int kMostCopies = 4;
    for (int copies = 0; copies < kMostCopies; ++copies) {
      const Node* map = r_.made_by<Map>(id);
      if (map == nullptr) break;
      const Expr& expr = map->as<Map>()->expr;
      if (expr->kind != Kind::kInput) return {map, &*expr, id};
      id = map->inputs[expr->index];
    }
    return {.value = id};
  }

  Term operand(const Term& term, int index) {
    pieces_.push_back(term.map);
    const Expr& part = term.part->operands[index];
    return part->kind == Kind::kInput ? term_of(term.map->inputs[part->index]) : Term{term.map, &*part};
  }

  std::optional<double> number(const Term& term) const {
    if (term.part != nullptr) return term.part->kind == Kind::kConstant ? std::optional(term.part->real) : std::nullopt;
    const std::optional<Tensor>& constant = r_[*term.value].constant;
    return constant && constant->count() == 1 ? std::optional(to_doubles(*constant).front()) : std::nullopt;
  }

  std::optional<Term> under_inverse_root(const Term& term) {
    if (term.is(ScalarOp::kPower) && number(operand(term, 1)) == -0.5) return operand(term, 0);
    if (term.is(ScalarOp::kDivide) && number(operand(term, 0)) == 1.0 && operand(term, 1).is(ScalarOp::kSqrt))
      return operand(operand(term, 1), 0);
    return std::nullopt;
  }

  /// The node that makes the term, if it is a mean of a tensor of this shape.
  const Node* mean(const Term& term, const Shape& shape) {
    const Node* node = term.value ? r_.made_by<Reduce>(*term.value) : nullptr;
    if (node == nullptr || node->as<Reduce>()->reduction != Reduction::kMean || r_[node->inputs[0]].shape != shape)
      return nullptr;
    pieces_.push_back(node);
    return node;
  }

  /// Two terms of one value are equal, and so are two differences of the same values.
  bool same(const Term& a, const Term& b) {
    const auto held_alike = [](const Term& one, const Term& other) { return one.value && one.value == other.value; };
    return held_alike(a, b) || (a.is(ScalarOp::kSubtract) && b.is(ScalarOp::kSubtract) &&
                                held_alike(operand(a, 0), operand(b, 0)) && held_alike(operand(a, 1), operand(b, 1)));
  }

  bool is_square_of(const Term& square, const Term& base) {
    if (square.is(ScalarOp::kPower)) return number(operand(square, 1)) == 2.0 && same(operand(square, 0), base);
    return square.is(ScalarOp::kMultiply) && same(operand(square, 0), base) && same(operand(square, 1), base);
  }

  /// x, if the term is x - mean(x).
  std::optional<ValueId> centred(const Term& term, const Shape& shape, const std::vector<int>& axes) {
    if (!term.is(ScalarOp::kSubtract)) return std::nullopt;
    const std::optional<ValueId> x = operand(term, 0).value;
    const Node* average = mean(operand(term, 1), shape);
    const bool fits =
        average != nullptr && average->as<Reduce>()->axes == axes && term_of(average->inputs[0]).value == x;
    return fits ? x : std::nullopt;
  }

  /// `padded` should be the variance plus epsilon.
  std::optional<ValueId> build(const Node& node, const Term& deviation, const Term& padded) {
    if (!padded.is(ScalarOp::kAdd)) return std::nullopt;
    const Shape shape = r_.shape(node.output());
    const int side = number(operand(padded, 0)) ? 1 : 0;
    const std::optional<double> epsilon = number(operand(padded, 1 - side));
    const Node* variance = mean(operand(padded, side), shape);
    if (!epsilon || variance == nullptr || !is_square_of(term_of(variance->inputs[0]), deviation)) return std::nullopt;

    const std::vector<int>& axes = variance->as<Reduce>()->axes;
    const std::optional<ValueId> uncentred = centred(deviation, shape, axes),
                                 x = uncentred ? uncentred : deviation.value;
    if (!x || r_[*x].shape != shape) return std::nullopt;
    for (auto piece = pieces_.rbegin(); piece != pieces_.rend(); ++piece) r_.absorb(**piece);
    return r_.add(Norm{axes, *epsilon, uncentred.has_value()}, {*x}, r_.dtype(node.output()), shape);
  }

  Rewriter& r_;
  std::vector<const Node*> pieces_;
};

}  // namespace

void fuse_norms(Graph& graph) {
  Rewriter::apply(graph, [](Rewriter& r, const Node& node) {
    return node.as<Map>() && is_float(r.dtype(node.output())) ? NormMatcher(r).match(node) : std::nullopt;
  });
}

}  // namespace tenon
