#pragma once

#include <functional>
#include <vector>

#include "kernels/gpus/target.h"
#include "kernels/task/task.h"

namespace tenon {

/// Makes a new buffer in the arena.
using Allocate = std::function<View(DType dtype, const Shape& shape, const Shape& strides)>;

/// The tasks that do a primitive's task, in their order: itself, or for a scan, a sort or a scatter the stages that
/// kernels/stages.h describes. A stage that writes over an earlier one's result also has it as an input, which orders
/// the two, and nothing else reads it between them.
std::vector<Task> stages_of(Task task, const Target& target, const Allocate& allocate);

/// The same for a norm: itself, or reductions and a map.
std::vector<Task> norm_stages(Task task, const Target& target, const Allocate& allocate);

/// The same for an attention: itself, or attentions over pieces of its keys and a map.
std::vector<Task> attention_stages(Task task, const Target& target, const Allocate& allocate);

}  // namespace tenon
