#include "kernels/codegen/core_matrices.h"

#include <algorithm>
#include <cstring>

namespace tenon {

Places shuffled_places(int64_t first, int count, int64_t end, int run) {
  Places places;
  for (int row = 0; row < count; ++row) {
    const int64_t column = first + shuffled_column(row, run);
    places.push_back(column < end ? column : -1);
  }
  return places;
}

void CoreMatrices::append(const Places& columns, const Places& depths, std::vector<std::byte>& bytes) {
  if (!rows_) {
    rows_ = pack(source_, dtype_, typical(row_major_strides(source_.shape)), product(source_.shape).constant());
    if (dtype_ == DType::kF32) round_to_tf32(*rows_);
  }
  const size_t size = size_of(dtype_), in_chunk = 16 / size, start = bytes.size();
  TENON_ASSERT(columns.size() % 8 == 0 && depths.size() % (2 * in_chunk) == 0);
  bytes.resize(start + columns.size() * depths.size() * size);
  for (size_t n = 0; n < columns.size(); ++n)
    for (size_t k = 0; k < depths.size() && columns[n] >= 0; ++k) {
      if (depths[k] < 0) continue;
      const size_t chunk = k / in_chunk, matrix = (chunk / 2 * (columns.size() / 8) + n / 8) * 2 + chunk % 2;
      std::memcpy(&bytes[start + matrix * 128 + n % 8 * 16 + k % in_chunk * size],
                  rows_->data() + (columns[n] * depth_ + depths[k]) * size, size);
    }
}

void write_bytes(KernelWriter& writer, std::string_view name, std::string key, int64_t size,
                 std::function<void(std::vector<std::byte>&)> fill) {
  const auto make = [fill = std::move(fill), size] {
    std::vector<std::byte> bytes;
    fill(bytes);
    TENON_ASSERT(std::ssize(bytes) == size);
    Tensor packed = Tensor::uninitialized(DType::kU8, {size});
    std::ranges::copy(bytes, packed.data());
    return packed;
  };
  const View packed = writer.packed({std::move(key), make}, DType::kU8, {size}, {1});
  writer.method(format("const u8* {}()", name), format("return {};", writer.pointer(packed)));
}

}  // namespace tenon
