#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/chain/separable.h"
#include "kernels/codegen/packing.h"
#include "kernels/codegen/window.h"

namespace tenon {
namespace {

/// A convolution's filters as rows of `length` float16, and its bias. Both are zero beyond the real ones.
class DenseFilters {
 public:
  DenseFilters(const Task& task, int64_t rows, int64_t length) : length_(length) {
    const View& given = task.inputs[1];
    std::vector<int64_t> strides = typical(row_major_strides(given.shape));
    strides[0] = length;
    weights_ = pack(given, DType::kF16, strides, rows * length);
    bias_ = task.bias ? pack(task.inputs[*task.bias], DType::kF32, {1}, rows) : Tensor(DType::kF32, {rows});
  }

  uint32_t weight(int64_t row, int64_t place) const { return weights_.elements<uint16_t>()[row * length_ + place]; }
  /// Two adjacent weights, as a register holds them.
  uint32_t pair(int64_t row, int64_t first) const { return weight(row, first) | weight(row, first + 1) << 16; }
  uint32_t bias(int64_t row) const { return bias_.elements<uint32_t>()[row]; }

 private:
  int64_t length_;
  Tensor weights_, bias_;
};

int padded_taps(const SeparableChain& chain) { return static_cast<int>(round_up(tap_count(chain.window()), 4)); }

}  // namespace

int SeparableChain::depth_steps() const {
  return expand ? static_cast<int>(ceil_div(expand->depth.constant(), int64_t{16})) : 0;
}
int SeparableChain::columns() const {
  return project ? static_cast<int>(round_up(project->columns.constant(), 16)) : 0;
}
int SeparableChain::part_bytes() const { return 512 * depth_steps() + 256 + 32 * padded_taps(*this) + 32 * columns(); }

Tensor pack_separable_weights(const SeparableChain& chain) {
  const int hidden = chain.parts() * kPartChannels, taps = padded_taps(chain);
  const DenseFilters filter(*chain.depthwise, hidden, taps);
  std::optional<DenseFilters> expand, project;
  if (chain.expand) expand.emplace(chain.expand->task, hidden, 16 * chain.depth_steps());
  if (chain.project) project.emplace(chain.project->task, chain.columns(), hidden);
  const int column_run = chain.project ? chain.project->direct_run(chain.columns()) : 2;

  Tensor packed(DType::kU8, {int64_t{chain.parts()} * chain.part_bytes()});
  auto* word = reinterpret_cast<uint32_t*>(packed.data());
  for (int first = 0; first < hidden; first += kPartChannels) {
    const auto channel = [&](int plane, int slot) {
      return first + shuffled_column(8 * plane + slot, chain.hidden_run());
    };
    // Of a right operand, lane / 4 has the column, and lane % 4 a pair in each half of the depth.
    for (int step = 0; step < chain.depth_steps(); ++step)
      for (int lane = 0; lane < 32; ++lane)
        for (int i = 0; i < 4; ++i)
          *word++ = expand->pair(channel(i / 2, lane / 4), 16 * step + lane % 4 * 4 + i % 2 * 2);
    for (const DenseFilters* member : {expand ? &*expand : &filter, &filter})
      for (int i = 0; i < 32; ++i) *word++ = member->bias(channel(i / 16, i / 4 % 4 * 2 + i % 2));
    for (int slot = 0; slot < 8; ++slot)
      for (int tap = 0; tap < taps; ++tap)
        *word++ = filter.weight(channel(0, slot), tap) | filter.weight(channel(1, slot), tap) << 16;
    for (int column = 0; column < chain.columns(); column += 16)
      for (int lane = 0; lane < 32; ++lane)
        for (int i = 0; i < 4; ++i)
          *word++ =
              project->pair(shuffled_column(column + i / 2 * 8 + lane / 4, column_run), channel(i % 2, lane % 4 * 2));
  }
  return packed;
}

}  // namespace tenon
