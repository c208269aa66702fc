#include "kernels/product/thin_weights.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace tenon {
namespace {

/// Calls `visit(tile, place in the tile, column)` for each column that exists.
template <class Visit>
void for_each_tile_column(int64_t columns, int tile_columns, int run, Visit visit) {
  for (int64_t row = 0; row < round_up(columns, tile_columns); ++row)
    if (const int64_t column = shuffled_column(row, run); column < columns)
      visit(row / tile_columns, row % tile_columns, column);
}

/// [tile, step, eight columns, column, 4 chunks]. In a word, the even codes fill the low half and the odd ones the
/// high.
Tensor tiled_codes(const Tensor& codes, int bits, int tile_columns, int run) {
  const int64_t columns = codes.shape()[0], words = codes.shape()[1] / 4, steps = ceil_div(words, int64_t{16});
  Tensor tiled(DType::kU32, {ceil_div(columns, int64_t{tile_columns}) * steps * tile_columns * 16});
  const uint8_t* const from = codes.elements<uint8_t>().data();
  uint32_t* const to = tiled.elements<uint32_t>().data();
  for_each_tile_column(columns, tile_columns, run, [&](int64_t tile, int64_t place, int64_t column) {
    for (int64_t word = 0; word < words; ++word) {
      const uint8_t* const bytes = from + 4 * (column * words + word);
      uint32_t mixed = 0;
      for (int i = 0; i < 4; ++i)
        mixed |= bits == 4 ? ((bytes[i] & 15U) | (bytes[i] & 240U) << 12) << (4 * i)
                           : uint32_t{bytes[i]} << (i % 2 * 16 + i / 2 * 8);
      to[((tile * steps + word / 16) * tile_columns + place) * 16 + word % 16] = mixed;
    }
  });
  return tiled;
}

/// [tile, block, column of eight, eight columns] of `offset` + each value, in float16.
Tensor tiled_terms(const Tensor& terms, float offset, int tile_columns, int run) {
  const int64_t columns = terms.shape()[0], blocks = terms.shape()[1];
  const Tensor wide = convert(terms, DType::kF32);
  Tensor tiled(DType::kF32, {round_up(columns, tile_columns) * blocks});
  const float* const from = wide.elements<float>().data();
  float* const to = tiled.elements<float>().data();
  for_each_tile_column(columns, tile_columns, run, [&](int64_t tile, int64_t place, int64_t column) {
    for (int64_t block = 0; block < blocks; ++block)
      to[(tile * blocks + block) * tile_columns + place % 8 * (tile_columns / 8) + place / 8] =
          offset + from[column * blocks + block];
  });
  return convert(tiled, DType::kF16);
}

}  // namespace

std::optional<PackedWeights> packed_weights_of(const Task& map, const Gemm& gemm) {
  const std::optional<View> given = reshaped(gemm.columns_by_depth(), {gemm.columns, gemm.depth});
  const auto is_whole = [](const View& side) {
    return side.is_packable() && side.rank() == 2 && side.offset == 0 &&
           side.shape == to_shape(side.constant->shape()) && side.strides == row_major_strides(side.shape);
  };
  if (gemm.operand != DType::kF16 || !given || !is_same_place(*given, map.output) || map.sides.size() != 3 ||
      !std::ranges::all_of(map.sides, is_whole) || !gemm.depth.is_multiple_of(PackedWeights::kLeastBlock))
    return std::nullopt;
  const Expr& formula = std::get<Map>(map.op).expr;
  for (const TapeStep& step : to_tape(formula)) {
    if (step.expr->kind != Expr::Kind::kConstant || step.expr.type() != DType::kI64) continue;
    const PackedWeights form = {map.sides[PackedWeights::kCodes].shape[1] == gemm.depth ? 8 : 4, step.expr->integer};
    if (form.block > 0 && form.block % PackedWeights::kLeastBlock == 0 &&
        map.sides[PackedWeights::kCodes].shape == Shape{gemm.columns, floor_div(gemm.depth * form.bits, 8)} &&
        map.sides[PackedWeights::kZeros].shape == Shape{gemm.columns, ceil_div(gemm.depth, Dim(form.block))} &&
        map.sides[PackedWeights::kScales].shape == map.sides[PackedWeights::kZeros].shape &&
        map.sides[PackedWeights::kScales].dtype == DType::kF16 && to_string(form.formula()) == to_string(formula))
      return form;
  }
  return std::nullopt;
}

void write_coded_weights(KernelWriter& writer, const Task& map, const PackedWeights& form, int tile_columns, int run) {
  // A code in the low bits of this float16 is that much more.
  constexpr float kCodeOffset = 1024;
  const Tensor &codes = *map.sides[PackedWeights::kCodes].constant, &zeros = *map.sides[PackedWeights::kZeros].constant,
               &scales = *map.sides[PackedWeights::kScales].constant;
  const auto add = [&](std::string_view name, std::string_view type, std::function<Tensor()> make) {
    const std::string key = format("{} in tiles of {}, run {}", name, tile_columns, run);
    const View view = writer.packed({key, std::move(make)}, DType::kU8, {1}, {1});
    writer.method(format("const {}* {}()", type, name),
                  format("return reinterpret_cast<const {}*>({});", type, writer.pointer(view)));
  };
  writer.constant("kBlockChunks", form.block * form.bits / 128);
  writer.constant("kBlocks", zeros.shape()[1]);
  add("codes", "Packed<u32, 4>", [=] { return tiled_codes(codes, form.bits, tile_columns, run); });
  add("scales", "f16", [=] { return tiled_terms(scales, 0, tile_columns, run); });
  const auto all = zeros.elements<uint8_t>();
  const bool has_one_zero = std::ranges::count(all, all.front()) == std::ssize(all);
  writer.constant("kOnlyZero", has_one_zero ? int{all.front()} : -1);
  if (!has_one_zero) add("zeros", "f16", [=] { return tiled_terms(zeros, kCodeOffset, tile_columns, run); });
}

}  // namespace tenon
