// Arithmetic, comparison, logic and conversion.
#include <limits>

#include "ir/float32_cast.h"
#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <ScalarOp kOp>
void unary(Lowering& n) {
  lower_unary(n, [](const Expr& x) { return apply(kOp, x); });
}

template <ScalarOp kOp>
void binary(Lowering& n) {
  n.set_output(combine(n, kOp, n.input(0), n.input(1)));
}

template <ScalarOp kOp>
void swapped(Lowering& n) {
  n.set_output(combine(n, kOp, n.input(1), n.input(0)));
}

/// Pair by pair, so that no expression grows with the count of inputs.
ValueId fold_inputs(Lowering& n, ScalarOp op) {
  const std::vector<ValueId> inputs = n.inputs();
  require_same_type(n, inputs);
  if (inputs.size() <= 2) return inputs.size() == 1 ? inputs[0] : combine(n, op, inputs[0], inputs[1]);
  ValueId total = widen(n, inputs[0]);
  for (const ValueId next : std::span(inputs).subspan(1))
    total = n.elementwise({total, next}, [&](Exprs x) { return apply(op, x[0], x[1]); });
  return total;
}

template <ScalarOp kOp>
void variadic(Lowering& n) {
  n.set_output(n.cast(fold_inputs(n, kOp), n.dtype(n.input(0))));
}

void lower_mean(Lowering& n) {
  const ValueId mean =
      n.elementwise({fold_inputs(n, ScalarOp::kAdd)}, [&](Exprs x) { return x[0] / x[0].like(n.input_count()); });
  n.set_output(n.cast(mean, n.dtype(n.input(0))));
}

void lower_erf(Lowering& n) {
  lower_unary(n, [](const Expr& x) {
    return cast(apply(ScalarOp::kErf, is_float(x.type()) ? x : cast(x, DType::kF32)), x.type());
  });
}

void lower_reciprocal(Lowering& n) {
  lower_unary(n, [](const Expr& x) { return x.like(1) / x; });
}

void lower_sign(Lowering& n) {
  lower_unary(n, [](const Expr& x) {
    const Expr rest = is_unsigned(x.type()) ? x : select(x < x.like(0), x.like(-1), x);
    return select(x.like(0) < x, x.like(1), rest);
  });
}

void lower_not(Lowering& n) {
  lower_unary(n, [](const Expr& x) { return !x; });
}

void lower_bitwise_not(Lowering& n) {
  lower_unary(n, [](const Expr& x) { return -x - x.like(1); });
}

void lower_is_inf(Lowering& n) {
  const bool negative = n.flag("detect_negative", true), positive = n.flag("detect_positive", true);
  lower_unary(n, [&](const Expr& x) {
    if (negative == positive) return positive ? equal(abs(x), x.like(kInfinity)) : Expr::constant(DType::kBool, 0);
    return equal(x, x.like(positive ? kInfinity : -kInfinity));
  });
}

void lower_mod(Lowering& n) {
  n.set_output(combine(n, n.flag("fmod") ? ScalarOp::kRemainder : ScalarOp::kModulo, n.input(0), n.input(1)));
}

void lower_bit_shift(Lowering& n) {
  n.required<std::string>("direction");
  const bool left = n.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  n.set_output(combine(n, left ? ScalarOp::kShiftLeft : ScalarOp::kShiftRight, n.input(0), n.input(1)));
}

void lower_pow(Lowering& n) {
  const ValueId base = n.input(0), exponent = n.input(1);
  const bool literal = product(n.shape(exponent)) == 1 && n.is_fixed(exponent);
  const double power = literal ? to_doubles(n.known_tensor(exponent))[0] : 0;
  // Norms and GELU are exported with these powers, and multiplying is many times faster than pow.
  if ((power == 2 || power == 3) && n.rank(exponent) <= n.rank(base))
    return lower_unary(n, [&](const Expr& x) { return power == 2 ? x * x : x * x * x; });
  const ValueId result = n.elementwise({base, exponent}, [](Exprs x) {
    const DType type = !is_float(x[0].type()) && is_float(x[1].type()) ? DType::kF64 : x[0].type();
    return cast(apply(ScalarOp::kPower, cast(x[0], type), cast(x[1], type)), x[0].type());
  });
  n.set_output(result);
}

void lower_where(Lowering& n) {
  require_same_type(n, {n.input(1), n.input(2)});
  n.set_output(n.elementwise({n.input(0), n.input(1), n.input(2)}, [](Exprs x) { return select(x[0], x[1], x[2]); }));
}

void lower_clip(Lowering& n) {
  if (n.opset() < 11) {
    constexpr float kLargest = std::numeric_limits<float>::max();
    const double low = n.real("min", -kLargest), high = n.real("max", kLargest);
    return lower_unary(n, [&](const Expr& x) { return min(max(x, x.like(low)), x.like(high)); });
  }
  std::vector<ValueId> inputs = {n.input(0)};
  for (const int bound : {1, 2})
    if (n.has_input(bound)) inputs.push_back(to_scalar(n, n.input(bound)));
  n.set_output(n.elementwise(inputs, [&](Exprs x) {
    const Expr raised = n.has_input(1) ? max(x[0], x[1]) : x[0];
    return n.has_input(2) ? min(raised, x.back()) : raised;
  }));
}

void cast_to(Lowering& n, DType dtype) {
  n.ignore({"round_mode"});  // It concerns float8e8m0 only.
  require(n.integer("saturate", 1) != 0 || dtype != DType::kF8E4M3, "8-bit floats are supported only with saturate=1");
  n.set_output(dtype == DType::kF32 ? cast_to_float32(n, n.input(0)) : n.cast(n.input(0), dtype));
}

void lower_cast(Lowering& n) { cast_to(n, to_dtype(n.required<int64_t>("to"))); }
void lower_cast_like(Lowering& n) { cast_to(n, n.dtype(n.input(1))); }

void lower_identity(Lowering& n) { n.set_output(n.operand(0)); }

void lower_dropout(Lowering& n) {
  n.ignore({"ratio", "seed"});
  const ValueId x = n.input(0);
  const std::optional<ValueId> ratio = n.optional_input(1);
  if (n.has_input(2) && n.known_dim(n.input(2)) != 0 &&
      !(ratio && to_doubles(n.known_tensor(to_scalar(n, *ratio)))[0] == 0))
    fail(ErrorCode::kUnsupported, "it is in training mode. Export the model for inference");
  n.set_output(x);
  if (n.wants_output(1)) n.set_output(1, filled(n, n.opset() < 10 ? n.dtype(x) : DType::kBool, n.shape(x), 1));
}

}  // namespace

Operators elementwise_operators() {
  using enum ScalarOp;
  static constexpr Operator kRows[] = {
      {"Abs", 6, unary<kAbs>},
      {"Acos", 7, unary<kAcos>},
      {"Acosh", 9, unary<kAcosh>},
      {"Add", 7, binary<kAdd>},
      {"And", 7, binary<kAnd>},
      {"Asin", 7, unary<kAsin>},
      {"Asinh", 9, unary<kAsinh>},
      {"Atan", 7, unary<kAtan>},
      {"Atanh", 9, unary<kAtanh>},
      {"BitShift", 11, lower_bit_shift},
      {"BitwiseAnd", 18, binary<kAnd>},
      {"BitwiseNot", 18, lower_bitwise_not},
      {"BitwiseOr", 18, binary<kOr>},
      {"BitwiseXor", 18, binary<kXor>},
      {"Cast", 6, lower_cast},
      {"CastLike", 15, lower_cast_like},
      {"Ceil", 6, unary<kCeil>},
      {"Clip", 6, lower_clip},
      {"Cos", 7, unary<kCos>},
      {"Cosh", 9, unary<kCosh>},
      {"Div", 7, binary<kDivide>},
      {"Dropout", 7, lower_dropout, "Not in training mode."},
      {"Equal", 7, binary<kEqual>},
      {"Erf", 9, lower_erf},
      {"Exp", 6, unary<kExp>},
      {"Expm1", 29, unary<kExpm1>},
      {"Floor", 6, unary<kFloor>},
      {"Greater", 7, swapped<kLess>},
      {"GreaterOrEqual", 12, swapped<kLessEqual>},
      {"Identity", 1, lower_identity},
      {"IsInf", 10, lower_is_inf},
      {"IsNaN", 9, unary<kIsNan>},
      {"Less", 7, binary<kLess>},
      {"LessOrEqual", 12, binary<kLessEqual>},
      {"Log", 6, unary<kLog>},
      {"Log1p", 29, unary<kLog1p>},
      {"Max", 6, variadic<kMax>},
      {"Mean", 6, lower_mean},
      {"Min", 6, variadic<kMin>},
      {"Mod", 10, lower_mod},
      {"Mul", 7, binary<kMultiply>},
      {"Neg", 6, unary<kNegate>},
      {"Not", 1, lower_not},
      {"Or", 7, binary<kOr>},
      {"Pow", 7, lower_pow},
      {"Reciprocal", 6, lower_reciprocal},
      {"Round", 11, unary<kRound>},
      {"Sigmoid", 6, unary<kSigmoid>},
      {"Sign", 9, lower_sign},
      {"Sin", 7, unary<kSin>},
      {"Sinh", 9, unary<kSinh>},
      {"Sqrt", 6, unary<kSqrt>},
      {"Sub", 7, binary<kSubtract>},
      {"Sum", 6, variadic<kAdd>},
      {"Tan", 7, unary<kTan>},
      {"Tanh", 6, unary<kTanh>},
      {"Where", 9, lower_where},
      {"Xor", 7, binary<kXor>},
  };
  return kRows;
}

}  // namespace tenon::onnx
