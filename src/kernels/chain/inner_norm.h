// A norm along the rows of the result that the first member of its group makes.
#pragma once

#include "kernels/codegen/epilogue.h"

namespace tenon {

/// The norm's axes as that result's rows and columns, if it reads the result row by row and no side input does.
std::optional<AxisGroups> norm_groups(const Group& group, std::span<const int> row_axes, int column_axis);
/// Adds the norm's epilogue, kCenter and epsilon().
void write_inner_norm(KernelWriter& writer, const Task& task, const EpilogueForm& form);

}  // namespace tenon
