// Weights of 2 to 8 bits with a scale for each block. They stay packed in the engine, and a map expands them.
#include "base/arithmetic.h"
#include "ir/quantization.h"
#include "onnx/operators/microsoft/parts.h"

namespace tenon::onnx::microsoft {
namespace {

int read_bits(Lowering& n) {
  const int64_t bits = n.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    fail(ErrorCode::kUnsupported, "the attribute 'bits' is {}, and must be 2, 4 or 8", bits);
  return static_cast<int>(bits);
}

int64_t positive(std::string_view name, int64_t value) {
  require(value > 0 && value <= INT32_MAX, "{} is {}, and must be from 1 to {}", name, value, INT32_MAX);
  return value;
}

int64_t positive_attribute(Lowering& n, std::string_view name) { return positive(name, n.required<int64_t>(name)); }

/// The input, which must have as many elements as `shape`, in that shape.
ValueId shaped_input(Lowering& n, int input, const Shape& shape) {
  const ValueId x = n.input(input);
  require(product(n.shape(x)) == product(shape), "input {} has the shape {}, but should hold {}", input,
          to_string(n.shape(x)), to_string(shape));
  return n.reshape(x, shape);
}

/// The input as bytes that hold codes in this shape, packed along its last axis.
Codes packed_rows(Lowering& n, int input, const Shape& shape, int bits) {
  require(n.dtype(n.input(input)) == DType::kU8, "input {} is {}, but must be uint8", input,
          name_of(n.dtype(n.input(input))));
  Shape bytes = shape;
  bytes.back() = ceil_div(shape.back() * bits, 8);
  return {shaped_input(n, input, bytes), DType::kU8, bits, shape, Codes::Packing::kRows};
}

void lower_matmul_n_bits(Lowering& n) {
  n.only("weight_prepacked", 0);
  n.ignore({"accuracy_level"});  // The least precision that will do for the input.
  const int bits = read_bits(n);
  const int64_t columns = positive_attribute(n, "N"), depth = positive_attribute(n, "K"),
                block_size = positive_attribute(n, "block_size");
  const Shape blocks = {columns, ceil_div(depth, block_size)};
  const Codes weights = packed_rows(n, 1, {columns, blocks[1] * block_size}, bits);
  const DType dtype = n.dtype(n.input(0)), real = computed_type(dtype);
  std::vector<ValueId> inputs = {weights.stored, shaped_input(n, 2, blocks)};
  std::vector<Expr> block = {Expr::index(0), Expr::index(1) / Expr::integer(block_size)};
  if (n.has_input(4)) {
    inputs.push_back(index_input(n, 4));
    block[1] = checked_index(Expr::fetch(2, n.dtype(inputs[2]), {Expr::index(1)}), blocks[1]);
  }
  Expr zero = Expr::constant(real, 1 << (bits - 1));
  if (n.has_input(3)) {
    const DType given = n.dtype(n.input(3));
    const Codes zeros = is_float(given) ? Codes{shaped_input(n, 3, blocks), given} : packed_rows(n, 3, blocks, bits);
    zero = cast(zeros.at(static_cast<int>(inputs.size()), block), real);
    inputs.push_back(zeros.stored);
  }
  const Expr weight = (cast(weights.at(0, indices(0, 2)), real) - zero) * Expr::fetch(1, n.dtype(inputs[1]), block);
  n.set_output(
      plus_input(n, n.matmul(n.input(0), swap_last_axes(n, n.map(inputs, dtype, {columns, depth}, weight))), 5));
}

/// What each code stands for in bitsandbytes' two formats.
constexpr double kFp4Values[] = {0,    1.0 / 192,  2.0 / 3,  1,  1.0 / 3,  0.5,  1.0 / 6,  0.25,
                                 -0.0, -1.0 / 192, -2.0 / 3, -1, -1.0 / 3, -0.5, -1.0 / 6, -0.25};
constexpr double kNf4Values[] = {-1,
                                 -0.6961928009986877,
                                 -0.5250730514526367,
                                 -0.39491748809814453,
                                 -0.28444138169288635,
                                 -0.18477343022823334,
                                 -0.09105003625154495,
                                 0,
                                 0.07958029955625534,
                                 0.16093020141124725,
                                 0.24611230194568634,
                                 0.33791524171829224,
                                 0.44070982933044434,
                                 0.5626170039176941,
                                 0.7229568362236023,
                                 1};

void lower_matmul_bnb4(Lowering& n) {
  n.only("transB", 1);
  n.ignore({"training_mode"});  // It only keeps the expanded weights for a backward pass.
  const int64_t columns = positive_attribute(n, "N"), depth = positive_attribute(n, "K"),
                block_size = positive_attribute(n, "block_size");
  const auto format = n.required<int64_t>("quant_type");
  require(format == 0 || format == 1, "quant_type is {}, and must be 0 or 1", format);
  const Codes weights = packed_rows(n, 1, {columns * depth}, 4);
  const ValueId scales = shaped_input(n, 2, {ceil_div(columns * depth, block_size)});
  const ValueId values = n.constant(tensor_from_doubles(DType::kF32, {16}, format == 0 ? kFp4Values : kNf4Values));
  const Expr flat = Expr::index(0) * Expr::integer(depth) + Expr::index(1);
  // Here the first of two codes is in the high half of their byte.
  const Expr code = cast(weights.at(0, {apply(ScalarOp::kXor, flat, flat.like(1))}), DType::kI64);
  const Expr weight =
      Expr::fetch(2, DType::kF32, {code}) * Expr::fetch(1, n.dtype(scales), {flat / Expr::integer(block_size)});
  const ValueId expanded = n.map({weights.stored, scales, values}, n.dtype(n.input(0)), {columns, depth}, weight);
  n.set_output(n.matmul(n.input(0), swap_last_axes(n, expanded)));
}

/// Only the chosen rows are expanded. An index that is out of range gives zeros, as the operator defines.
void lower_gather_blocks(Lowering& n) {
  Codes table = n.codes(0);
  const ValueId picks = index_input(n, 1), scales = n.input(2);
  const int bits = read_bits(n), rank = static_cast<int>(table.shape.size());
  const int axis = to_axis(n.integer("gather_axis", 0), rank), blocked = to_axis(n.integer("quantize_axis", 1), rank);
  const int64_t block_size = positive("block_size", n.integer("block_size", 128));
  require(table.dtype == DType::kU8 || table.bits < 8, "its data is {}, but must be uint8, int4 or uint4",
          name_of(table.dtype));
  const bool is_bytes = table.bits == 8;
  if (is_bytes) {
    table.shape.back() = table.shape.back() * (8 / bits);
    table = packed_rows(n, 0, table.shape, bits);
  }
  Shape blocks = table.shape;
  blocks[blocked] = ceil_div(blocks[blocked], block_size);
  require(n.shape(scales) == blocks, "its scales should have the shape {}, not {}", to_string(blocks),
          to_string(n.shape(scales)));

  const int after = axis + n.rank(picks);
  const Shape shape = joined(sub_shape(table.shape, 0, axis), n.shape(picks), sub_shape(table.shape, axis + 1));
  std::vector<Expr> position = indices(0, axis);
  position.push_back(from_start(Expr::fetch(1, n.dtype(picks), indices(axis, after)), table.shape[axis]));
  for (const Expr& index : indices(after, shape.size())) position.push_back(index);
  std::vector<Expr> block = position;
  block[blocked] = block[blocked] / Expr::integer(block_size);
  std::vector<ValueId> inputs = {table.stored, picks, scales};
  Expr zero = Expr::integer(is_bytes ? 1 << (bits - 1) : 0, table.dtype);
  if (n.has_input(3)) {
    const Codes zeros = is_bytes ? packed_rows(n, 3, blocks, bits) : n.codes(3);
    require(zeros.shape == blocks, "its zero points should have the shape {}, not {}", to_string(blocks),
            to_string(zeros.shape));
    inputs.push_back(zeros.stored);
    zero = zeros.at(3, block);
  }
  const DType dtype = n.dtype(scales);
  const Expr element = dequantized(table.at(0, position), Expr::fetch(2, dtype, block), zero, computed_type(dtype));
  n.set_output(
      n.map(inputs, dtype, shape, select(is_inside(position[axis], table.shape[axis]), element, element.like(0))));
}

}  // namespace

Operators packed_weight_operators() {
  static constexpr Operator kRows[] = {
      {"com.microsoft.GatherBlockQuantized", 1, lower_gather_blocks, "Integer data only."},
      {"com.microsoft.MatMulBnb4", 1, lower_matmul_bnb4},
      {"com.microsoft.MatMulNBits", 1, lower_matmul_n_bits, "Not with weights that were prepacked for a device."},
  };
  return kRows;
}

}  // namespace tenon::onnx::microsoft
