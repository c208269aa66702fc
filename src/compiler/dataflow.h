#pragma once

#include "compiler/memory.h"
#include "compiler/program.h"

namespace tenon {

/// Tells people what a linked program's addresses hide: fills in its `buffers`, and each step's `info.tensors`.
/// `memories` has each part's buffers at their final places.
void record_dataflow(const ProgramSchedule& schedule, std::span<const MemoryPlan> memories, Program& program);

}  // namespace tenon
