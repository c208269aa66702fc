// What the attention kernels' writers share.
#pragma once

#include "kernels/codegen/writer.h"

namespace tenon {

/// The output's shape, less the columns that a stage of a split attention adds.
Shape shape_without_log_sums(const Task& task);

/// Adds what device/running_softmax.cuh needs, for tiles of so many keys.
void write_flash_attention(KernelWriter& writer, const Task& task, int tile_keys);

/// Whether the operands have the forms of `attention_forms`.
bool suits_flash_attention(const Task& task, const Target& target);

/// For a task that `suits_flash_attention`.
void add_attention_wgmma(const Task& task, const Target& target, std::vector<Candidate>& candidates);

}  // namespace tenon
