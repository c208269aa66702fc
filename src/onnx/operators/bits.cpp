// Operators that work on how numbers are stored.
#include <bit>

#include "base/arithmetic.h"
#include "onnx/operators/common.h"
#include "onnx/operators/float_bits.h"

namespace tenon::onnx {
namespace {

/// `group` codes, as digits in base `radix`, make one number of `width` bits.
struct Packing {
  int64_t radix = 2, group = 1, width = 1;
};

Packing read_packing(Lowering& n) {
  if (const std::optional<int64_t> bits = n.attribute<int64_t>("bits")) {
    require(*bits >= 1 && *bits <= 8, "bits is {}, and must be from 1 to 8", *bits);
    return {int64_t{1} << *bits, 1, *bits};
  }
  const auto radix = n.required<int64_t>("radix"), group = n.required<int64_t>("group_size");
  require(radix >= 2 && radix <= 256 && group >= 1, "radix must be from 2 to 256, and group_size positive");
  int64_t states = 1;
  for (int64_t digit = 0; digit < group; ++digit) states = checked_multiply(states, radix);
  return {radix, group, static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(states - 1)))};
}

/// The first input at `at` along `axis` and the output's position elsewhere, as int64; 0 past `size`.
Expr read_along(Lowering& n, ValueId x, int axis, const Expr& at) {
  std::vector<Expr> position = indices(0, n.rank(x));
  position[axis] = at;
  return select(at < Expr::size(n.shape(x)[axis]), cast(Expr::fetch(0, n.dtype(x), position), DType::kI64), at.like(0));
}

/// Reads `x`, a stream of `from`-bit numbers along `axis`, as `count` numbers of `to` bits, low bits first.
ValueId regroup_bits(Lowering& n, ValueId x, int axis, int64_t from, int64_t to, const Dim& count) {
  const Expr start = Expr::index(axis) * Expr::integer(to), first = start / Expr::integer(from);
  const Expr skipped = start - first * Expr::integer(from);
  Expr bits = apply(ScalarOp::kShiftRight, read_along(n, x, axis, first), skipped);
  for (int64_t next = 1; next <= ceil_div(to - 1, from); ++next)
    bits = bits | apply(ScalarOp::kShiftLeft, read_along(n, x, axis, first + Expr::integer(next)),
                        Expr::integer(next * from) - skipped);
  Shape shape = n.shape(x);
  shape[axis] = count;
  return n.map({x}, DType::kI64, shape, bits & Expr::integer(static_cast<int64_t>((uint64_t{1} << to) - 1)));
}

int64_t word_bits(DType dtype) {
  require(dtype == DType::kU8 || dtype == DType::kU32, "its words are {}, but must be uint8 or uint32", name_of(dtype));
  return 8 * size_of(dtype);
}

void lower_pack(Lowering& n) {
  const ValueId x = n.input(0);
  const int axis = to_axis(n.integer("axis", -1), n.rank(x));
  const Packing packing = read_packing(n);
  const DType dtype = to_dtype(n.integer("output_type", static_cast<int64_t>(DType::kU8)));
  Shape shape = n.shape(x);
  shape[axis] = ceil_div(shape[axis], packing.group);
  Expr number = Expr::integer(0);
  for (int64_t digit = packing.group - 1; digit >= 0; --digit)
    number = number * Expr::integer(packing.radix) +
             read_along(n, x, axis, Expr::index(axis) * Expr::integer(packing.group) + Expr::integer(digit));
  const Dim words = ceil_div(shape[axis] * packing.width, word_bits(dtype));
  const ValueId numbers = n.map({x}, DType::kI64, shape, number);
  n.set_output(n.cast(regroup_bits(n, numbers, axis, packing.width, word_bits(dtype), words), dtype));
}

void lower_unpack(Lowering& n) {
  const ValueId x = n.input(0);
  const int axis = to_axis(n.integer("axis", -1), n.rank(x));
  const Packing packing = read_packing(n);
  Shape shape = n.shape(x);
  const Dim count = n.known_dim(n.input(1)), groups = ceil_div(count, packing.group);
  require(ceil_div(groups * packing.width, word_bits(n.dtype(x))) == shape[axis], "{} codes do not fill axis {} of {}",
          count.to_string(), axis, to_string(shape));
  shape[axis] = count;
  const ValueId numbers = regroup_bits(n, x, axis, word_bits(n.dtype(x)), packing.width, groups);
  const Expr group = Expr::integer(packing.group), radix = Expr::integer(packing.radix);
  const Expr unit = apply(ScalarOp::kPower, radix, apply(ScalarOp::kRemainder, Expr::index(axis), group));
  const Expr digit = apply(ScalarOp::kRemainder, read_along(n, numbers, axis, Expr::index(axis) / group) / unit, radix);
  n.set_output(n.map({numbers}, DType::kU8, shape, cast(digit, DType::kU8)));
}

void lower_bit_cast(Lowering& n) {
  const DType from = n.dtype(n.input(0)), to = to_dtype(n.required<int64_t>("to"));
  require(size_of(from) == size_of(to), "{} and {} differ in width", name_of(from), name_of(to));
  const ValueId x = n.input(0);
  if (from == to || (!is_float(from) && !is_float(to))) return n.set_output(n.cast(x, to));
  const Expr element = Expr::input(0, from);
  const Expr bits = is_float(from) ? bits_of_float(element, from) : cast(element, DType::kI64);
  n.set_output(n.map({x}, to, n.shape(x), is_float(to) ? float_from_bits(bits, to) : cast(bits, to)));
}

}  // namespace

Operators bit_operators() {
  static constexpr Operator kRows[] = {
      {"BitCast", 26, lower_bit_cast, "A NaN's sign and payload are not kept."},
      {"Pack", 29, lower_pack},
      {"Unpack", 29, lower_unpack},
  };
  return kRows;
}

}  // namespace tenon::onnx
