// Finds the maps that apply rotary positions to parts of a matrix product's result.
#pragma once

#include "passes/view_positions.h"

namespace tenon {

/// A map of a view of the product, of that view with the two of each pair of columns swapped, and of some tables.
struct RotaryRegion {
  const Node* map = nullptr;
  int own = 0, swapped = 0;  ///< Among the map's inputs.
  int pair_axis = 0;         ///< The map's axis of size 2.
  int64_t distance = 1;      ///< From a column to its partner.
  Strided view;              ///< Of `own`.

  /// For each of the map's axes, the product's axis that it goes along: the last for those that count columns.
  std::vector<int> product_axes;
  /// It has the tokens from this one on, which lie along the product's last axis but one.
  int64_t first_token = 0;
  /// It has `length` columns of every `period`, from `first_column` to `end_column`. Tables are alike for all those.
  int64_t first_column = 0, end_column = 0, period = 1, length = 1;
};

/// Those that can be done in place: nothing else reads their part of the product, their tables are known before it,
/// and they have one distance.
std::vector<RotaryRegion> find_rotary_regions(const Rewriter& r, const Node& product);

}  // namespace tenon
