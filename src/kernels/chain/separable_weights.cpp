#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "kernels/chain/separable.h"
#include "kernels/codegen/packing.h"
#include "kernels/codegen/window.h"

namespace tenon {
namespace {

/// A convolution's filters as rows of `length` bytes, of int8 if it is scaled and else of float16, with its bias and
/// its scale. All are zero beyond the real ones.
class DenseFilters {
 public:
  DenseFilters(const Task& task, int64_t rows, int64_t length) : length_(length) {
    const View& given = task.inputs[1];
    const DType dtype = task.scale ? DType::kI8 : DType::kF16;
    std::vector<int64_t> strides = typical(row_major_strides(given.shape));
    strides[0] = length / size_of(dtype);
    weights_ = pack(given, dtype, strides, rows * strides[0]);
    bias_ = task.bias ? pack(task.inputs[*task.bias], DType::kF32, {1}, rows) : Tensor(DType::kF32, {rows});
    second_ = task.scale ? pack(task.inputs[*task.scale], DType::kF32, {1}, rows) : bias_;
  }

  /// Adjacent bytes of a row, as a register holds them.
  uint32_t bytes(int64_t row, int64_t first, int count) const {
    uint32_t word = 0;
    std::memcpy(&word, weights_.data() + row * length_ + first, count);
    return word;
  }
  /// The bias, or with `second` the scale if there is one.
  uint32_t term(int64_t row, bool second) const { return (second ? second_ : bias_).elements<uint32_t>()[row]; }

 private:
  int64_t length_;
  Tensor weights_, bias_, second_;
};

int padded_taps(const SeparableChain& chain) { return static_cast<int>(round_up(tap_count(chain.window()), 4)); }

}  // namespace

int SeparableChain::depth_steps() const {
  return expand ? static_cast<int>(ceil_div(expand->depth.constant() * size_of(expand->operand), int64_t{32})) : 0;
}
int SeparableChain::columns() const {
  return project ? static_cast<int>(round_up(project->columns.constant(), 16)) : 0;
}
int SeparableChain::part_bytes() const {
  return 512 * depth_steps() + 256 + 32 * padded_taps(*this) + 16 * filtered_bytes() * columns();
}

Tensor pack_separable_weights(const SeparableChain& chain) {
  const int hidden = chain.parts() * kPartChannels, taps = padded_taps(chain);
  const int tap_bytes = chain.hidden_bytes(), size = chain.filtered_bytes();
  const DenseFilters filter(*chain.depthwise, hidden, taps * tap_bytes);
  std::optional<DenseFilters> expand, project;
  if (chain.expand) expand.emplace(chain.expand->task, hidden, 32 * chain.depth_steps());
  if (chain.project) project.emplace(chain.project->task, chain.columns(), hidden * size);
  const int column_run = chain.project ? chain.project->direct_run(chain.columns()) : 2;

  Tensor packed(DType::kU8, {int64_t{chain.parts()} * chain.part_bytes()});
  auto* word = reinterpret_cast<uint32_t*>(packed.data());
  for (int first = 0; first < hidden; first += kPartChannels) {
    const auto channel = [&](int plane, int slot) {
      return first + shuffled_column(8 * plane + slot, chain.hidden_run());
    };
    // Of a right operand, lane / 4 has the column, and lane % 4 a word in each half of the depth.
    for (int step = 0; step < chain.depth_steps(); ++step)
      for (int lane = 0; lane < 32; ++lane)
        for (int i = 0; i < 4; ++i)
          *word++ = expand->bytes(channel(i / 2, lane / 4), 32 * step + lane % 4 * 8 + i % 2 * 4, 4);
    for (const DenseFilters* member : {expand ? &*expand : &filter, &filter})
      for (int i = 0; i < 32; ++i) *word++ = member->term(channel(i / 16, i / 4 % 4 * 2 + i % 2), i % 4 >= 2);
    for (int slot = 0; slot < 8; ++slot)
      for (int tap = 0; tap < taps; ++tap)
        *word++ = filter.bytes(channel(0, slot), tap * tap_bytes, tap_bytes) |
                  filter.bytes(channel(1, slot), tap * tap_bytes, tap_bytes) << 16;
    auto* pairs = reinterpret_cast<std::byte*>(word);
    for (int column = 0; column < chain.columns(); column += 16)
      for (int lane = 0; lane < 32; ++lane)
        for (int i = 0; i < 4; ++i, pairs += 2 * size) {
          const uint32_t pair = project->bytes(shuffled_column(column + i / 2 * 8 + lane / 4, column_run),
                                               channel(i % 2, lane % 4 * 2) * size, 2 * size);
          std::memcpy(pairs, &pair, 2 * size);
        }
    word = reinterpret_cast<uint32_t*>(pairs);
  }
  return packed;
}

}  // namespace tenon
