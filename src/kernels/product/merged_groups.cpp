#include "kernels/product/merged_groups.h"

#include <cstring>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"
#include "kernels/codegen/packing.h"
#include "kernels/codegen/window.h"
#include "kernels/product/gemm.h"

namespace tenon {

std::optional<int64_t> merged_group_width(const Conv& conv, std::span<const View> inputs, DType operand,
                                          int64_t narrowest, int64_t widest) {
  constexpr int64_t kInstructionBytes = 32;
  const Shape& filters = inputs[1].shape;
  if (conv.groups == 1 || is_one(filters[1]) || filters[0] != inputs[0].shape[1] ||
      (operand == DType::kF32 && !filters[1].is_multiple_of(4)) || operand == DType::kF8E4M3 ||
      !is_compact(conv.window))
    return std::nullopt;
  const int64_t least =
      std::lcm(filters[1].constant(), std::max(kInstructionBytes / size_of(operand), kNarrowestGroup));
  const int64_t width = round_up(narrowest, least);
  return width <= widest ? std::optional(width) : std::nullopt;
}

std::optional<int64_t> merged_group_width(const Task& task, const Target& target, int64_t narrowest, int64_t widest) {
  const auto* conv = std::get_if<Conv>(&task.op);
  const std::optional<DType> operand = conv ? tensor_core_type(task, target) : std::nullopt;
  return operand ? merged_group_width(*conv, task.inputs, *operand, narrowest, widest) : std::nullopt;
}

Task with_merged_groups(const Task& task, int64_t merged) {
  const View& given = task.inputs[1];
  std::vector<int64_t> shape = typical(given.shape);
  const Tensor narrow =
      pack(given, given.dtype, typical(row_major_strides(given.shape)), product(given.shape).constant());
  const int64_t width = std::exchange(shape[1], merged), channel_bytes = shape[2] * shape[3] * size_of(given.dtype);
  Tensor wide(given.dtype, shape);
  for (int64_t filter = 0; filter < shape[0]; ++filter)
    std::memcpy(wide.data() + (filter * merged + filter / width * width % merged) * channel_bytes,
                narrow.data() + filter * width * channel_bytes, width * channel_bytes);
  Task result = task;
  std::get<Conv>(result.op).groups = 1;
  result.inputs[1] = view_of_constant(wide);
  return result;
}

}  // namespace tenon
