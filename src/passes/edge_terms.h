// Padding is a real zero, not the step 0, so an output near the edge of a quantised convolution gets back what its
// missing taps were charged for the zero point.
#pragma once

#include "ir/graph.h"

namespace tenon {

constexpr int64_t kMostEdgeTerms = int64_t{1} << 22;

/// The kinds of edge that a product's outputs can be at, or more than the limit.
int64_t edge_kinds(const Node& product);
/// [kind of edge along each axis..., channel]: the sum of the integer weights whose taps are missing, times `factors`.
Tensor edge_terms(const Window& window, const Tensor& filters, const std::vector<double>& factors);
/// Where an output's term lies among those.
std::vector<Expr> edge_position(const Window& window, const Shape& input_shape);

}  // namespace tenon
