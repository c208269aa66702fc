// The primitives that find a sparse tensor's sites and their neighbours.
#include "ir/sites.h"

#include <algorithm>
#include <bit>

#include "cpu/compute.h"

namespace tenon::cpu {
namespace {

Tensor none_everywhere(const Call& call) {
  Tensor y = Tensor::uninitialized(DType::kI32, call.shape);
  std::ranges::fill(y.elements<int32_t>(), -1);
  return y;
}

}  // namespace

Tensor compute(const MarkCells& op, const Call& call) {
  const sites::Reach reach = reach_of(op.reach);
  Tensor y(DType::kU64, call.shape);
  const auto words = y.elements<uint64_t>();
  for (const int32_t cell : call.inputs[0].elements<int32_t>())
    for (int tap = cell < 0 ? 0 : taps_of(op.reach.window); tap-- > 0;)
      if (const int reached = sites::reached_cell(reach, cell, tap); reached >= 0 && reached / 64 < y.count())
        words[reached / 64] |= uint64_t{1} << reached % 64;
  return y;
}

Tensor compute(const ListCells&, const Call& call) {
  Tensor y = none_everywhere(call);
  const auto words = call.inputs[0].elements<uint64_t>();
  int64_t row = 0;
  for (size_t i = 0; i < words.size(); ++i)
    for (uint64_t word = words[i]; word != 0 && row < y.count(); word &= word - 1)
      y.elements<int32_t>()[row++] = static_cast<int32_t>(64 * i + std::countr_zero(word));
  return y;
}

Tensor compute(const FindNeighbours& op, const Call& call) {
  const sites::Reach reach = reach_of(op.reach);
  const int taps = taps_of(op.reach.window);
  const auto cells = call.inputs[0].elements<int32_t>(), ranks = call.inputs[3].elements<int32_t>();
  const auto words = call.inputs[2].elements<uint64_t>();
  const int64_t count = std::clamp<int64_t>(call.inputs[1].elements<int32_t>()[0], 0, call.shape[0]);
  Tensor y = op.summary ? Tensor(DType::kU32, call.shape) : none_everywhere(call);
  const auto out = y.elements<uint32_t>();
  parallel_pieces(count, 20 * int64_t{taps}, [&](int64_t first, int64_t length) {
    for (int64_t row = first; row < first + length; ++row)
      for (int tap = 0; tap < taps; ++tap) {
        const int cell = sites::reached_cell(reach, cells[row], tap);
        if (cell < 0 || cell / 64 >= std::ssize(words)) continue;
        const int found = sites::row_in_word(cell, words[cell / 64], ranks[cell / 64]);
        if (!op.summary)
          out[row * call.shape[1] + tap] = found;
        else if (found >= 0)
          out[row] |= sites::summary_bits(reach, tap);
      }
  });
  return y;
}

Tensor compute(const GroupPositions&, const Call& call) {
  Tensor y = none_everywhere(call);
  const auto groups = call.inputs[0].elements<int32_t>();
  for (size_t i = 0; i < groups.size(); ++i) {
    if (groups[i] < 0 || groups[i] >= call.shape[0]) continue;
    const auto slots = y.elements<int32_t>().subspan(groups[i] * call.shape[1], call.shape[1]);
    if (const auto free = std::ranges::find(slots, -1); free != slots.end()) *free = static_cast<int32_t>(i);
  }
  return y;
}

}  // namespace tenon::cpu
