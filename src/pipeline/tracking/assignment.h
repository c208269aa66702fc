#pragma once

#include <span>
#include <vector>

namespace tenon {

/// Pairs rows with columns, each at most once, so that the sum of their gains is greatest. `gains` is row by row, and a
/// pair whose gain is zero is never made. Gives each row's column, or -1.
std::vector<int> best_assignment(std::span<const float> gains, int rows, int columns);

}  // namespace tenon
