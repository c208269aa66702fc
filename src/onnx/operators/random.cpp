// Random operators. Each draw is a hash of the node's stream and the element's position.
#include <bit>
#include <cmath>
#include <numbers>

#include "onnx/draws.h"
#include "onnx/importer.h"
#include "onnx/operators/common.h"

namespace tenon::onnx {
namespace {

/// SplitMix64's increment, and the shifts and multipliers of its output function.
constexpr uint64_t kIncrement = 0x9e3779b97f4a7c15;
constexpr std::pair<int, uint64_t> kRounds[] = {{30, 0xbf58476d1ce4e5b9}, {27, 0x94d049bb133111eb}, {31, 1}};

Expr word(uint64_t value) { return Expr::integer(static_cast<int64_t>(value), DType::kU64); }

uint64_t mix(uint64_t x) {
  for (const auto& [shift, multiplier] : kRounds) x = (x ^ (x >> shift)) * multiplier;
  return x;
}

Expr mix(Expr x) {
  for (const auto& [shift, multiplier] : kRounds)
    x = apply(ScalarOp::kXor, x, apply(ScalarOp::kShiftRight, x, word(shift))) * word(multiplier);
  return x;
}

/// A uint64 scalar. With a seed, it follows from that and from the iteration of each loop around the node.
ValueId next_stream(Lowering& n) {
  const bool is_seeded = n.has_attribute("seed");
  uint64_t key = kIncrement;
  if (is_seeded) {
    key = mix(key + std::bit_cast<uint64_t>(n.real("seed", 0)));
  } else {
    for (const char letter : n.origin()) key = mix(key + static_cast<unsigned char>(letter));
  }
  Expr stream = word(mix(key + n.importer().draws()[n.origin()]++));
  for (const Dim& iteration : n.importer().iterations())
    stream = mix(stream + cast(Expr::size(iteration), DType::kU64));
  if (is_seeded) return n.map({}, DType::kU64, {}, stream);
  return n.map({fresh_seed(n)}, DType::kU64, {}, mix(stream + Expr::input(0, DType::kU64)));
}

/// The stream is the first input of every map that draws.
Expr own_stream() { return Expr::fetch(0, DType::kU64, {}); }

/// In [0, 1), with as many random bits as `type`, float32 or float64, holds.
Expr uniform(const Expr& stream, const Shape& shape, DType type) {
  Expr position = Expr::integer(0);
  for (int axis = 0; axis < std::ssize(shape); ++axis)
    position = position * Expr::size(shape[axis]) + Expr::index(axis);
  const int digits = type == DType::kF64 ? 53 : 24;
  const Expr bits = mix(cast(position, DType::kU64) * word(kIncrement) + stream);
  return cast(apply(ScalarOp::kShiftRight, bits, word(64 - digits)), type) *
         Expr::constant(type, std::ldexp(1.0, -digits));
}

Expr draw_uniform(Lowering& n, const Shape& shape, DType type) {
  const double low = n.real("low", 0), high = n.real("high", 1);
  const Expr unit = uniform(own_stream(), shape, type);
  return unit.like(low) + unit * unit.like(high - low);
}

/// By the Box-Muller transform.
Expr draw_normal(Lowering& n, const Shape& shape, DType type) {
  const Expr stream = own_stream();
  const Expr first = uniform(stream, shape, type), second = uniform(mix(stream + word(1)), shape, type);
  const Expr radius = sqrt(first.like(-2) * log(first.like(1) - first));
  const Expr standard = radius * apply(ScalarOp::kCos, second * second.like(2 * std::numbers::pi));
  return standard.like(n.real("mean", 0)) + standard * standard.like(n.real("scale", 1));
}

DType output_type(Lowering& n, DType fallback) { return to_dtype(n.integer("dtype", static_cast<int64_t>(fallback))); }

using Draw = Expr (*)(Lowering&, const Shape&, DType);

void fill(Lowering& n, Draw draw, const Shape& shape, DType dtype) {
  require(is_float(dtype), "its output would be {}, but must be a float. Set its dtype", name_of(dtype));
  n.set_output(n.map({next_stream(n)}, dtype, shape, draw(n, shape, computed_type(dtype))));
}

template <Draw kDraw>
void of_shape(Lowering& n) {
  fill(n, kDraw, to_shape(n.required<Integers>("shape")), output_type(n, DType::kF32));
}

template <Draw kDraw>
void like_input(Lowering& n) {
  fill(n, kDraw, n.shape(n.input(0)), output_type(n, n.dtype(n.input(0))));
}

ValueId float_input(Lowering& n) {
  const ValueId x = n.input(0);
  require(is_float(n.dtype(x)), "its input is {}, but must be a float", name_of(n.dtype(x)));
  return x;
}

void lower_bernoulli(Lowering& n) {
  const ValueId x = float_input(n);
  const DType dtype = output_type(n, n.dtype(x));
  const Expr chance = Expr::input(1, n.dtype(x));
  n.set_output(n.map({next_stream(n), x}, dtype, n.shape(x),
                     cast(uniform(own_stream(), n.shape(x), chance.type()) < chance, dtype)));
}

/// Bisects the running sums of the probabilities.
void lower_multinomial(Lowering& n) {
  const ValueId x = float_input(n);
  const Shape from = shape_of_rank(n, x, 2, 2), shape = {from[0], n.integer("sample_size", 1)};
  const DType dtype = output_type(n, DType::kI32);
  require(dtype == DType::kI32 || dtype == DType::kI64, "its dtype is {}, but must be int32 or int64", name_of(dtype));
  require(from[1].max() > 0, "it has no classes to draw from");
  const ValueId sums = n.scan(n.softmax(n.cast(x, DType::kF64), 1), {.axis = 1});
  const auto sum_through = [](const Expr& at) { return Expr::fetch(1, DType::kF64, {Expr::index(0), at}); };
  const Expr last = Expr::size(from[1] - 1), target = uniform(own_stream(), shape, DType::kF64) * sum_through(last);
  Expr found = Expr::integer(0);
  for (auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(from[1].max()))); step > 0; step /= 2)
    found = select(sum_through(found + Expr::integer(step - 1)) <= target, found + Expr::integer(step), found);
  n.set_output(n.map({next_stream(n), sums}, dtype, shape, cast(min(found, last), dtype)));
}

}  // namespace

Operators random_operators() {
  static constexpr std::string_view kRepeats = "With a `seed`, each run repeats the same draws.";
  static constexpr Operator kRows[] = {
      {"Bernoulli", 15, lower_bernoulli, kRepeats},
      {"Multinomial", 7, lower_multinomial, kRepeats},
      {"RandomNormal", 1, of_shape<draw_normal>, kRepeats},
      {"RandomNormalLike", 1, like_input<draw_normal>, kRepeats},
      {"RandomUniform", 1, of_shape<draw_uniform>, kRepeats},
      {"RandomUniformLike", 1, like_input<draw_uniform>, kRepeats},
  };
  return kRows;
}

}  // namespace tenon::onnx
