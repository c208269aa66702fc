#include "kernels/codegen/packing.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "base/parallel.h"

namespace tenon {
namespace {

struct CopyAxis {
  int64_t size;
  int64_t from;
  int64_t to;
};

template <class T>
void copy_elements(const T* from, T* to, std::span<const CopyAxis> axes) {
  const CopyAxis axis = axes.front();
  if (axes.size() == 1) {
    for (int64_t i = 0; i < axis.size; ++i) to[i * axis.to] = from[i * axis.from];
  } else {
    for (int64_t i = 0; i < axis.size; ++i) copy_elements(from + i * axis.from, to + i * axis.to, axes.subspan(1));
  }
}

template <class T>
void copy_all(const Tensor& from, int64_t offset, Tensor& to, std::span<const CopyAxis> axes) {
  const T* source = from.elements<T>().data() + offset;
  T* target = to.elements<T>().data();
  if (axes.size() == 1 || to.count() < (1 << 16)) return copy_elements(source, target, axes);
  const CopyAxis outer = axes.front();
  const int64_t parts = std::min<int64_t>(outer.size, 64);
  parallel_for(parts, [&](int64_t part) {
    for (int64_t i = part * outer.size / parts; i < (part + 1) * outer.size / parts; ++i)
      copy_elements(source + i * outer.from, target + i * outer.to, axes.subspan(1));
  });
}

}  // namespace

Tensor pack(const View& from, DType dtype, const std::vector<int64_t>& strides, int64_t count) {
  TENON_ASSERT(from.is_packable());
  Tensor packed(dtype, {count});
  if (product(from.shape) == Dim(0)) return packed;
  std::vector<CopyAxis> axes;
  for (const int axis : memory_order(from.shape, to_shape(strides)))
    if (!is_one(from.shape[axis]))
      axes.push_back({from.shape[axis].constant(), from.strides[axis].constant(), strides[axis]});
  if (axes.empty()) axes.push_back({1, 0, 0});

  const Tensor source = convert(*from.constant, dtype);
  const int64_t offset = from.offset.constant();
  switch (size_of(dtype)) {
    case 1: copy_all<uint8_t>(source, offset, packed, axes); break;
    case 2: copy_all<uint16_t>(source, offset, packed, axes); break;
    case 4: copy_all<uint32_t>(source, offset, packed, axes); break;
    default: copy_all<uint64_t>(source, offset, packed, axes); break;
  }
  return packed;
}

int64_t shuffled_column(int64_t row, int run) {
  const int64_t in_period = row % (4 * run);
  return row - in_period + in_period % 8 / 2 * run + in_period / 8 * 2 + in_period % 2;
}

Tensor shuffle_rows(const Tensor& rows, int64_t row_length, int run) {
  if (run == 2) return rows;
  Tensor shuffled = Tensor::uninitialized(rows.dtype(), rows.shape());
  const int64_t row_bytes = row_length * size_of(rows.dtype()), count = rows.count() / row_length;
  TENON_ASSERT(count % (4 * run) == 0);
  for (int64_t row = 0; row < count; ++row) {
    const int64_t column = shuffled_column(row, run);
    std::memcpy(shuffled.data() + row * row_bytes, rows.data() + column * row_bytes, row_bytes);
  }
  return shuffled;
}

Tensor interleave_partners(const Tensor& rows, int64_t matrices, int64_t row_length, const ColumnOrder& order) {
  if (order.piece == 0) return rows;
  Tensor ordered = Tensor::uninitialized(rows.dtype(), rows.shape());
  std::memcpy(ordered.data(), rows.data(), rows.size_bytes());
  const int64_t row_bytes = row_length * size_of(rows.dtype()), piece = order.piece;
  for (int64_t matrix = 0; matrix < matrices; ++matrix) {
    const int64_t start = matrix * static_cast<int64_t>(rows.size_bytes()) / matrices;
    for (int64_t row = 0; row < order.columns; row += piece) {
      const int64_t first = row / (2 * piece) * piece;
      const int64_t column = (first / order.distance * 2 + row / piece % 2) * order.distance + first % order.distance;
      std::memcpy(ordered.data() + start + row * row_bytes, rows.data() + start + column * row_bytes,
                  piece * row_bytes);
    }
  }
  return ordered;
}

void halve_rows(Tensor& rows, int64_t row_length) {
  std::vector<uint32_t> units;
  for (int64_t first = 0; first < rows.count(); first += row_length) {
    const std::span<float> row = rows.elements<float>().subspan(first, row_length);
    float largest = 0x1p-100F;
    for (const float weight : row) largest = std::isfinite(weight) ? std::max(largest, std::abs(weight)) : largest;
    const float unit = std::ldexp(1.0F, std::ilogb(largest) - 14);
    for (float& weight : row) weight /= unit;
    units.push_back(std::bit_cast<uint32_t>(unit));
  }
  const Tensor halves = convert(rows, DType::kF16);
  const std::span<uint32_t> words = rows.elements<uint32_t>();
  for (size_t i = 0; i < words.size(); ++i) words[i] = units[i / row_length] | halves.elements<uint16_t>()[i];
}

void round_to_tf32(Tensor& tensor) {
  for (uint32_t& bits : tensor.elements<uint32_t>())
    if ((bits & 0x7F800000) != 0x7F800000) bits = (bits + 0x1000) & ~0x1FFFU;
}

}  // namespace tenon
