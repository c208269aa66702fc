// Operators that make a tensor from a few numbers.
#include "onnx/data_sizes.h"
#include "onnx/importer.h"
#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

Tensor constant_value(Lowering& n) {
  if (const auto x = n.attribute<int64_t>("value_int")) return tensor_from_integers(DType::kI64, {}, {&*x, 1});
  if (const auto x = n.attribute<double>("value_float")) return tensor_from_doubles(DType::kF32, {}, {&*x, 1});
  if (const auto list = n.integers("value_ints")) return tensor_from_integers(DType::kI64, {std::ssize(*list)}, *list);
  if (const auto list = n.attribute<std::vector<double>>("value_floats"))
    return tensor_from_doubles(DType::kF32, {std::ssize(*list)}, *list);
  fail(ErrorCode::kUnsupported, "it holds no numbers, and strings are not supported");
}

void lower_constant(Lowering& n) {
  const std::optional<Constant> stored = n.attribute<Constant>("value");
  n.set_output(stored ? n.importer().add_constant(*stored, "") : n.constant(constant_value(n)));
}

void lower_constant_of_shape(Lowering& n) {
  const Tensor value = n.tensor("value").value_or(Tensor(DType::kF32, {1}));
  require(value.count() == 1, "its value should be one number, but is {}", describe(value));
  const DType dtype = value.dtype();
  const Expr element =
      is_float(dtype) ? Expr::constant(dtype, to_doubles(value)[0]) : Expr::integer(to_integers(value)[0], dtype);
  n.set_output(n.map({}, dtype, sizes_in(n, n.input(0)), element));
}

Dim range_length(Lowering& n, ValueId start, ValueId limit, ValueId delta) {
  const std::optional<Tensor> step = n.importer().folder().tensor(delta);
  require(!step || to_doubles(*step)[0] != 0, "its delta is 0");
  const bool is_real = is_float(n.dtype(start));
  if (step && !is_real) {
    const std::optional<Dim> first = known_size(n, start, 0), end = known_size(n, limit, 0);
    const int64_t stride = to_integers(*step)[0];
    if (first && end)
      return max(stride > 0 ? ceil_div(*end - *first, stride) : ceil_div(*first - *end, 0 - Dim(stride)), 0);
  }
  const ValueId length = n.elementwise({start, limit, delta}, [&](Exprs x) {
    const DType type = is_real ? x[0].type() : DType::kF64;
    const Expr count = apply(ScalarOp::kCeil, (cast(x[1], type) - cast(x[0], type)) / cast(x[2], type));
    return max(cast(count, DType::kI64), Expr::integer(0));
  });
  return size_at(n, length);
}

void lower_range(Lowering& n) {
  n.ignore({"stash_type"});  // 16-bit floats are always computed in 32 bits.
  const ValueId start = to_scalar(n, n.input(0)), limit = to_scalar(n, n.input(1)), delta = to_scalar(n, n.input(2));
  require_same_type(n, {start, limit, delta});
  const DType dtype = n.dtype(start);
  const Expr element = Expr::input(0, dtype) + cast(Expr::index(0), computed_type(dtype)) * Expr::input(1, dtype);
  const Dim length = range_length(n, start, limit, delta);
  n.set_output(n.map({with_rank(n, start, 1), with_rank(n, delta, 1)}, dtype, {length}, element));
}

void lower_eye_like(Lowering& n) {
  const ValueId x = n.input(0);
  const DType dtype = to_dtype(n.integer("dtype", static_cast<int64_t>(n.dtype(x))));
  const Expr on_diagonal = equal(Expr::index(1) - Expr::index(0), Expr::integer(n.integer("k", 0)));
  n.set_output(n.map({}, dtype, shape_of_rank(n, x, 2, 2), cast(on_diagonal, dtype)));
}

}  // namespace

Operators generator_operators() {
  static constexpr Operator kRows[] = {
      {"Constant", 1, lower_constant},
      {"ConstantOfShape", 9, lower_constant_of_shape},
      {"EyeLike", 9, lower_eye_like},
      {"Range", 11, lower_range},
  };
  return kRows;
}

}  // namespace tenon::onnx
