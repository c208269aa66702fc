// What the attention kernels' writers share.
#pragma once

#include "kernels/codegen/writer.h"

namespace tenon {

/// A subtask that `gives_log_sums` covers one piece of the keys, and has no mask and no epilogue. Its float32 output
/// has so many more columns than the values, which hold the logarithm of the sum that its softmax divided by.
constexpr int kLogSumColumns = 4;

/// The output's shape, less those columns.
Shape shape_without_log_sums(const Task& task);

/// Code for the head of the input 0, 1 or 2 that serves the output's `head`, where both count through the batch too.
std::string head_of_input(const Task& task, int input);

/// Adds what running_softmax.cuh needs, for tiles of so many keys.
void write_flash_attention(KernelWriter& writer, const Task& task, int tile_keys);

/// Whether the operands have the forms of `attention_forms`.
bool suits_flash_attention(const Task& task, const Target& target);

}  // namespace tenon
