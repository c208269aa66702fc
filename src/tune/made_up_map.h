#pragma once

#include "kernels/task/task.h"

namespace tenon {

/// Replaces a SparseConv task's neighbours, order and count with constants like those of a lidar's cloud, since noise
/// would be neither valid nor sparse. They hold only the rows below the count.
void make_up_neighbour_map(Task& task);

}  // namespace tenon
