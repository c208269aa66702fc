#include "kernels/product/two_four_weights.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/arithmetic.h"
#include "base/parallel.h"
#include "kernels/codegen/packing.h"

namespace tenon {
namespace {

int64_t blocks_of(const Gemm& gemm, const TwoFourLayout& layout) {
  return ceil_div(gemm.taps * round_up(gemm.depth.constant() * size_of(gemm.operand), layout.tap_bytes), int64_t{128});
}

/// [column, tap, depth], in whole tiles and whole blocks.
Tensor pack_dense(const Gemm& gemm, const TwoFourLayout& layout) {
  const View source = gemm.columns_by_depth();
  const int size = size_of(gemm.operand), column = gemm.conv ? 1 : source.rank() - 2;
  Shape padded = source.shape;
  padded.back() = round_up(padded.back().constant(), layout.tap_bytes / size);
  std::vector<int64_t> strides = typical(row_major_strides(padded));
  strides[column] = blocks_of(gemm, layout) * 128 / size;
  return pack(source, gemm.weight_type(), strides,
              round_up(gemm.columns.constant(), layout.tile_columns) * strides[column]);
}

bool is_zero(const std::byte* element, DType dtype) {
  uint32_t bits = 0;
  std::memcpy(&bits, element, size_of(dtype));
  return (is_float(dtype) ? bits & ~(1U << (8 * size_of(dtype) - 1)) : bits) == 0;
}

/// The two places of a group of four that are stored, in ascending order.
std::array<int, 2> kept_places(const std::byte* group, DType dtype) {
  std::array<int, 4> places = {0, 1, 2, 3};
  std::ranges::stable_partition(places, [&](int place) { return !is_zero(group + place * size_of(dtype), dtype); });
  return {std::min(places[0], places[1]), std::max(places[0], places[1])};
}

void compress_line(const std::byte* dense, DType dtype, int line, int tile_columns, std::byte* block) {
  const int size = size_of(dtype), words = 3 - size, half = line % 16 / 8;
  auto* const places =
      reinterpret_cast<uint32_t*>(block + int64_t{64} * tile_columns) + (line / 16 * 32 + line % 8 * 4) * words;
  for (int group = 0; group < 32 / size; ++group, dense += int64_t{4} * size) {
    const std::array<int, 2> kept = kept_places(dense, dtype);
    for (int i = 0; i < 2; ++i) {
      const int byte = (2 * group + i) * size;
      std::memcpy(block + line * 64 + (byte ^ line / 2 % 4 * 16), dense + kept[i] * size, size);
    }
    // With 16 bits a lane has four groups of two lines, and with 8 bits eight groups of one line in each word.
    const uint32_t nibble = kept[0] | kept[1] << 2;
    if (size == 2)
      places[group / 4] |= nibble << (half * 16 + group % 4 * 4);
    else
      places[(group / 8 % 2 * 2 + half) * 2 + group / 16] |= nibble << group % 8 * 4;
  }
}

}  // namespace

bool has_two_four_weights(const Gemm& gemm) {
  if (!gemm.constant_b || size_of(gemm.operand) > 2) return false;
  View weights = gemm.columns_by_depth();
  const int column = gemm.conv ? 1 : weights.rank() - 2;
  if (!is_one(size_along(weights.shape, axis_range(0, column))) || gemm.depth.constant() < 16) return false;
  const Tensor& stored = *weights.constant;
  const std::vector<int> lines = axis_range(0, weights.rank() - 1);
  const std::vector<Run> runs = runs_of(weights, lines);
  const int64_t count = size_along(weights.shape, lines).constant(), depth = gemm.depth.constant();
  const int64_t size = size_of(stored.dtype()), step = weights.strides.back().constant() * size;
  if (size > 4) return false;
  for (int64_t line = 0; line < count; ++line) {
    int64_t offset = weights.offset.constant();
    for (const Run& run : runs) offset += line / run.divisor.constant() % run.size.constant() * run.stride.constant();
    for (int64_t k = 0, kept = 0; k < depth; ++k) {
      kept = (k % 4 == 0 ? 0 : kept) + (is_zero(stored.data() + offset * size + k * step, stored.dtype()) ? 0 : 1);
      if (kept > 2) return false;
    }
  }
  return true;
}

int two_four_block_bytes(const Gemm& gemm, int tile_columns) {
  return static_cast<int>(round_up(int64_t{tile_columns} * (64 + 16 / size_of(gemm.operand)), 1024));
}

Tensor pack_two_four(const Gemm& gemm, const TwoFourLayout& layout) {
  const Tensor dense = pack_dense(gemm, layout);
  const int64_t blocks = blocks_of(gemm, layout), bytes = two_four_block_bytes(gemm, layout.tile_columns);
  const int64_t tiles = ceil_div(gemm.columns.constant(), int64_t{layout.tile_columns});
  Tensor packed(DType::kU8, {tiles * blocks * bytes});
  parallel_for(tiles * blocks, [&](int64_t index) {
    for (int line = 0; line < layout.tile_columns; ++line) {
      const int group_lines = 64 * layout.bands, band = line % group_lines / 64, warp = line % 64 / 16;
      const int in_tile =
          line - line % group_lines + (warp * 8 + line % 8) * 2 * layout.bands + 2 * band + line % 16 / 8;
      const int64_t column = index / blocks * layout.tile_columns + in_tile;
      compress_line(dense.data() + (column * blocks + index % blocks) * 128, dense.dtype(), line, layout.tile_columns,
                    packed.data() + index * bytes);
    }
  });
  return packed;
}

void write_two_four_weights(KernelWriter& writer, const Gemm& gemm, const TwoFourLayout& layout) {
  const int64_t blocks = blocks_of(gemm, layout), bytes = two_four_block_bytes(gemm, layout.tile_columns);
  const int64_t count = ceil_div(gemm.columns.constant(), int64_t{layout.tile_columns}) * blocks * bytes;
  // The packing may outlive the task.
  const auto make = [task = gemm.task, operand = gemm.operand, layout] {
    return pack_two_four(Gemm(task, operand), layout);
  };
  const std::string key = format("2:4 {} {} {}", layout.tile_columns, layout.bands, layout.tap_bytes);
  writer.constant("kBands", layout.bands);
  writer.method("const u8* b(const At& tile, u32 block)",
                format("return {} + u64(Unsigned(tile.column) / kTileColumns * {} + block) * {};",
                       writer.pointer(writer.packed({key, make}, DType::kU8, {count}, {1})), blocks, bytes));
}

}  // namespace tenon
