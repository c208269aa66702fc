// A convolution's groups of few channels, merged until they fill the tensor cores' instructions. The weights between
// the groups are zeros, so the kernel must keep one group's infinity or NaN from the others itself.
#pragma once

#include <optional>
#include <span>

#include "kernels/gpus/target.h"
#include "kernels/task/task.h"

namespace tenon {

constexpr int64_t kNarrowestGroup = 16, kWidestGroup = 48;

/// The channels in a merged group. Nothing if the convolution has none to merge, or would waste too much.
std::optional<int64_t> merged_group_width(const Conv& conv, std::span<const View> inputs, DType operand,
                                          int64_t narrowest = kNarrowestGroup, int64_t widest = kWidestGroup);

/// The same for any task.
std::optional<int64_t> merged_group_width(const Task& task, const Target& target, int64_t narrowest = kNarrowestGroup,
                                          int64_t widest = kWidestGroup);

/// The task as a convolution without groups, in which each filter has weights only for its own `merged` channels.
Task with_merged_groups(const Task& task, int64_t merged);

}  // namespace tenon
