// What the attention kernels' writers share.
#pragma once

#include "kernels/codegen/writer.h"

namespace tenon {

/// A subtask that `gives_log_sums` covers one piece of the keys, and has no mask and no epilogue. Its float32 output
/// has so many more columns than the values, which hold the logarithm of the sum that its softmax divided by.
constexpr int kLogSumColumns = 4;
/// The largest head that a kernel other than the generic one takes.
constexpr int kLargestHead = 512;

/// The output's shape, less those columns.
Shape shape_without_log_sums(const Task& task);
bool has_fixed_heads(const Task& task, int64_t largest);

/// Code for the head of an input that serves the output's `head`, where both count through the batch too.
std::string head_of_input(const Task& task, int input);

/// The last member of the group is the attention. A map before it makes the mask, which is then never stored.
/// This adds what every kernel needs: the epilogue, the scale, the mask and the sizes.
void write_attention(KernelWriter& writer, const Group& group, int lanes, int mask_lanes);
/// Adds load_q, load_k, load_v, load_past_k, load_past_v and past_keys(), which take any type and layout.
void write_operand_loaders(KernelWriter& writer, const Task& task, int key_lanes, int value_lanes);
/// Adds what running_softmax.cuh needs, for tiles of so many keys and of so many columns of the values.
void write_flash_attention(KernelWriter& writer, const Group& group, int tile_keys, int64_t tile_columns);

/// Whether the operands are in the forms that the tensor cores need, and a map before it gives just its mask.
bool suits_flash_attention(const Group& group, const Target& target);
/// The registers that a thread needs for the mask of a tile of so many keys.
int mask_registers(const Group& group, int tile_keys);
/// The cycles that working out one element of the mask takes a multiprocessor.
double mask_cycles(const Group& group);

/// Gives it scratch memory if its few queries need several blocks, and the GPU has no clusters to join them.
std::vector<Task> few_query_subtasks(Task task, const Target& target, const Allocate& allocate);

}  // namespace tenon
