// What device/row_moments.cuh needs: a joined task of a norm and the matrix product that reads it.
#pragma once

#include "kernels/writer.h"

namespace tenon {

/// The joined task with the norm's input as the product's, if the norm can be folded.
std::optional<Task> reading_past_norm(const Task& task);

/// Takes such a task. Adds the norm's constants, and gives the task as a scaled product whose scales are the sums of
/// the weights' columns.
Task write_folded_norm(KernelWriter& writer, const Task& task);

}  // namespace tenon
