#include "onnx/symbolic.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/arithmetic.h"

namespace tenon::onnx {
namespace {

using Element = std::optional<Fraction>;
using Sizes = std::vector<int64_t>;

/// Whole numbers up to this are exact in float32, so fractions within it give the same result as floats do.
constexpr int64_t kExactInFloat = int64_t{1} << 24;

Element from_real(double value) {
  for (int64_t denominator = 1; denominator <= 1024; denominator *= 2) {
    const double scaled = value * static_cast<double>(denominator);
    if (std::abs(scaled) <= kExactInFloat && scaled == std::floor(scaled))
      return Fraction{static_cast<int64_t>(scaled), denominator};
  }
  return std::nullopt;
}

/// `x`, unless storing it as `dtype` could wrap or round.
Element if_it_fits(const Element& x, DType dtype) {
  if (!x) return x;
  const int64_t low = x->numerator.min(), high = x->numerator.max();
  if (is_float(dtype)) {
    const int64_t limit = size_of(dtype) == 1 ? 16 : size_of(dtype) == 2 ? 256 : kExactInFloat;
    return low >= -limit && high <= limit && x->denominator <= limit ? x : std::nullopt;
  }
  if (is_unsigned(dtype) && low < 0) return std::nullopt;
  if (size_of(dtype) == 8) return x;
  const int64_t limit = int64_t{1} << (8 * size_of(dtype) - (is_unsigned(dtype) ? 0 : 1));
  return low >= -limit && high < limit ? x : std::nullopt;
}

Dim is_less(const Dim& a, const Dim& b) {
  if (a.max() < b.min()) return 1;
  if (a.min() >= b.max()) return 0;
  return min(max(b - a, 0), 1);
}

Dim is_different(const Dim& a, const Dim& b) { return max(is_less(a, b), is_less(b, a)); }

/// Rounds towards zero.
Element truncated(const Dim& a, const Dim& b) {
  if (b.min() <= 0) return b.max() < 0 ? truncated(0 - a, 0 - b) : std::nullopt;
  return Fraction{floor_div(max(a, 0), b) - floor_div(max(0 - a, 0), b)};
}

Element cast_element(const Fraction& x, DType dtype) {
  if (dtype == DType::kBool) return Fraction{is_different(x.numerator, 0)};
  return if_it_fits(is_float(dtype) || x.denominator == 1 ? x : truncated(x.numerator, x.denominator), dtype);
}

Element apply_unary(ScalarOp op, const Fraction& x) {
  switch (op) {
    case ScalarOp::kNegate: return Fraction{0 - x.numerator, x.denominator};
    case ScalarOp::kAbs: return Fraction{max(x.numerator, 0 - x.numerator), x.denominator};
    case ScalarOp::kFloor: return Fraction{floor_div(x.numerator, x.denominator)};
    case ScalarOp::kCeil: return Fraction{ceil_div(x.numerator, x.denominator)};
    default: return std::nullopt;
  }
}

Element apply_binary(ScalarOp op, DType type, const Fraction& x, const Fraction& y) {
  // A quotient such as n / 3 was rounded as a float: its floor is still exact, but further arithmetic is not.
  if (!std::has_single_bit<uint64_t>(x.denominator) || !std::has_single_bit<uint64_t>(y.denominator)) return {};
  const int64_t common = std::max(x.denominator, y.denominator);
  const Dim a = x.numerator * (common / x.denominator), b = y.numerator * (common / y.denominator);
  const bool bools = type == DType::kBool;
  switch (op) {
    case ScalarOp::kAdd: return Fraction{a + b, common};
    case ScalarOp::kSubtract: return Fraction{a - b, common};
    case ScalarOp::kMultiply: return Fraction{x.numerator * y.numerator, x.denominator * y.denominator};
    case ScalarOp::kMin: return Fraction{min(a, b), common};
    case ScalarOp::kMax: return Fraction{max(a, b), common};
    case ScalarOp::kEqual: return Fraction{1 - is_different(a, b)};
    case ScalarOp::kLess: return Fraction{is_less(a, b)};
    case ScalarOp::kLessEqual: return Fraction{1 - is_less(b, a)};
    case ScalarOp::kAnd: return bools ? Element(Fraction{min(a, b)}) : std::nullopt;
    case ScalarOp::kOr: return bools ? Element(Fraction{max(a, b)}) : std::nullopt;
    case ScalarOp::kXor: return bools ? Element(Fraction{is_different(a, b)}) : std::nullopt;
    case ScalarOp::kValidIndex: return (b - a).min() > 0 && (a + b).min() >= 0 ? Element(x) : std::nullopt;
    case ScalarOp::kModulo: return b.min() > 0 ? Element(Fraction{floor_mod(a, b), common}) : std::nullopt;
    case ScalarOp::kRemainder:
      return b.min() > 0 && a.min() >= 0 ? Element(Fraction{floor_mod(a, b), common}) : std::nullopt;
    case ScalarOp::kDivide:
      if (!is_float(type)) return truncated(a, b);
      if (b.min() <= 0) return std::nullopt;
      if (const Dim quotient = floor_div(a, b); quotient * b == a) return Fraction{quotient};
      return b.is_constant() ? Element(Fraction{a, b.constant()}) : std::nullopt;
    default: return std::nullopt;
  }
}

/// Arithmetic that overflows is not an error in a model, which wraps; the result is just not a size.
template <class Compute>
Element unless_it_overflows(Compute compute) {
  try {
    return compute();
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// Works out one output element of a node.
class Evaluator {
 public:
  Evaluator(const Graph& graph, const tenon::Node& node, std::span<const SymbolicTensor> inputs) : inputs_(inputs) {
    for (const ValueId input : node.inputs) shapes_.push_back(typical(graph[input].shape));
    if (const Map* map = node.as<Map>()) tape_ = to_tape(map->expr);
  }

  template <class Primitive>
  Element operator()(const Primitive& /*op*/, const Sizes& /*position*/) const {
    return std::nullopt;
  }

  Element operator()(const Map& /*op*/, const Sizes& position) const {
    SymbolicTensor results;
    for (const TapeStep& step : tape_) {
      SymbolicTensor operands;
      for (const int operand : step.operands) operands.push_back(results[operand]);
      results.push_back(unless_it_overflows([&] { return evaluate(step.expr, operands, position); }));
    }
    return results.back();
  }

  Element operator()(const Transpose& op, const Sizes& position) const {
    Sizes source(position.size());
    for (size_t axis = 0; axis < position.size(); ++axis) source[op.perm[axis]] = position[axis];
    return read(0, source);
  }

  Element operator()(const Slice& op, Sizes position) const {
    if (!is_constant(op.starts)) return std::nullopt;
    for (size_t axis = 0; axis < position.size(); ++axis)
      position[axis] = op.starts[axis].constant() + position[axis] * op.steps[axis];
    return read(0, position);
  }

  Element operator()(const Concat& op, Sizes position) const {
    int part = 0;
    while (position[op.axis] >= shapes_[part][op.axis]) position[op.axis] -= shapes_[part++][op.axis];
    return read(part, position);
  }

  /// Only over a whole tensor, which is all that a shape needs.
  Element reduce_all(Reduction reduction, DType type) const {
    if (reduction == Reduction::kMean || inputs_[0].empty()) return std::nullopt;
    const ScalarOp op = reduction == Reduction::kSum       ? ScalarOp::kAdd
                        : reduction == Reduction::kProduct ? ScalarOp::kMultiply
                        : reduction == Reduction::kMin     ? ScalarOp::kMin
                                                           : ScalarOp::kMax;
    Element total = inputs_[0][0];
    for (const Element& next : std::span(inputs_[0]).subspan(1))
      total = total && next ? if_it_fits(apply_binary(op, type, *total, *next), type) : std::nullopt;
    return total;
  }

 private:
  /// Clamping serves both for broadcasting and for fetches.
  Element read(int input, const Sizes& position) const {
    if (inputs_[input].empty()) return Fraction{0};
    const Sizes& shape = shapes_[input];
    int64_t at = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      at = at * shape[axis] + std::clamp<int64_t>(position[axis], 0, shape[axis] - 1);
    return inputs_[input][at];
  }

  Element evaluate(const Expr& expr, const SymbolicTensor& operands, const Sizes& position) const {
    if (expr->kind == Expr::Kind::kSelect && operands[0] && operands[0]->numerator.is_constant())
      return operands[operands[0]->numerator.constant() != 0 ? 1 : 2];
    if (std::any_of(operands.begin(), operands.end(), [](const Element& x) { return !x; })) return std::nullopt;
    switch (expr->kind) {
      case Expr::Kind::kInput: return read(expr->index, position);
      case Expr::Kind::kIndex: return Fraction{position[expr->index]};
      case Expr::Kind::kSize: return Fraction{expr->size};
      case Expr::Kind::kConstant:
        return is_float(expr.type()) ? from_real(expr->real) : if_it_fits(Fraction{expr->integer}, expr.type());
      case Expr::Kind::kCast: return cast_element(*operands[0], expr->cast_to);
      case Expr::Kind::kFetch: {
        Shape source;
        for (const Element& operand : operands) source.push_back(operand->numerator);
        return is_constant(source) ? read(expr->index, typical(source)) : std::nullopt;
      }
      case Expr::Kind::kSelect: {
        const Fraction &yes = *operands[1], &no = *operands[2];
        if (yes.denominator != 1 || no.denominator != 1) return std::nullopt;
        return Fraction{no.numerator + operands[0]->numerator * (yes.numerator - no.numerator)};
      }
      case Expr::Kind::kApply:
        return if_it_fits(operands.size() == 1
                              ? apply_unary(expr->op, *operands[0])
                              : apply_binary(expr->op, expr->operands[0].type(), *operands[0], *operands[1]),
                          expr.type());
    }
    return std::nullopt;
  }

  std::span<const SymbolicTensor> inputs_;
  std::vector<Sizes> shapes_;
  std::vector<TapeStep> tape_;
};

Expr choose(std::span<const Dim> elements, const Expr& index, int64_t first) {
  if (elements.size() == 1) return Expr::size(elements[0]);
  const int64_t half = std::ssize(elements) / 2;
  return select(index < Expr::integer(first + half), choose(elements.first(half), index, first),
                choose(elements.subspan(half), index, first + half));
}

}  // namespace

SymbolicTensor to_symbolic(const Tensor& tensor) {
  SymbolicTensor elements;
  if (is_float(tensor.dtype())) {
    for (const double value : to_doubles(tensor)) elements.push_back(from_real(value));
  } else {
    for (const int64_t value : to_integers(tensor)) elements.push_back(if_it_fits(Fraction{value}, tensor.dtype()));
  }
  return elements;
}

SymbolicTensor run_symbolically(const Graph& graph, const tenon::Node& node, std::span<const SymbolicTensor> inputs) {
  if (node.as<Reshape>()) return inputs[0];
  const Value& output = graph[node.output()];
  const Sizes shape = typical(output.shape);
  const Evaluator evaluator(graph, node, inputs);
  SymbolicTensor elements(element_count(shape));
  if (const Reduce* reduce = node.as<Reduce>(); reduce && elements.size() == 1)
    return {unless_it_overflows([&] { return evaluator.reduce_all(reduce->reduction, output.dtype); })};
  Sizes position(shape.size());
  for (Element& element : elements) {
    element = if_it_fits(std::visit([&](const auto& op) { return evaluator(op, position); }, node.op), output.dtype);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++position[axis] < shape[axis]) break;
      position[axis] = 0;
    }
  }
  return elements;
}

Expr expression_of(const Shape& elements, const Shape& shape, DType dtype) {
  Expr index = Expr::integer(0);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    index = axis == 0 ? Expr::index(0) : index * Expr::size(shape[axis]) + Expr::index(static_cast<int>(axis));
  return cast(choose(elements, index, 0), dtype);
}

}  // namespace tenon::onnx
