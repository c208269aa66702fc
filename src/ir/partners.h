// Maps that mix two columns of a matrix product, in the one spelling that the product's kernel can take as an epilogue.
#pragma once

#include "ir/graph.h"

namespace tenon {

/// The columns fall into stretches of twice `distance`, and each one's partner is that far away in its stretch.
struct Partners {
  int64_t distance = 1;
  /// There is one stretch, and the map gives one result for two columns, as a gated MLP does. Otherwise it gives one
  /// for each column, as rotary positions do.
  bool merges = false;
};

/// What the map reads of the product, which is its input `input` and has this rank: its own column, and the partner.
Expr own_column(int input, DType stored, int rank, const Partners& partners);
Expr partner_column(int input, DType stored, int rank, const Partners& partners);
/// Whether a read is the second of those, given that it is one of the two.
bool is_partner_column(const Expr& read);

/// Nothing unless the map reads `product` in just those two ways.
std::optional<Partners> partners_in(const Graph& graph, const Node& map, ValueId product);

/// A read of a table that has the map's rank, and whose `period` columns repeat along the map's.
Expr repeating_column(int input, DType stored, int rank, int64_t period);
/// The period, if the read is such a one.
std::optional<int64_t> period_of(const Expr& read);

}  // namespace tenon
