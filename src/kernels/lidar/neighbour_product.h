// What the forms of sparse convolution share.
#pragma once

#include "kernels/codegen/writer.h"

namespace tenon {

int tap_count_of(const Task& task);
/// Adds kTaps, sources(), live_rows() and neighbours(row, tap), which loads those of `lanes` taps at once.
void write_neighbour_map(KernelWriter& writer, const Task& task, int lanes);
/// Adds kDepth, a() and row_offset(row).
void write_gathered_rows(KernelWriter& writer, const Task& task);
/// A matrix product with the same output, epilogue, bias and scale.
Task as_matrix_product(Task task);

/// For a task whose features have the form that the tensor cores need.
void add_held_products(const Task& task, DType operand, const Target& target, Candidates& candidates);

}  // namespace tenon
