#pragma once

#include <map>
#include <span>

#include "base/precision.h"
#include "passes/islands.h"

namespace tenon {

/// The precision of each of a model's nodes.
class Precisions {
 public:
  Precisions(Precision general) : general_(general) {}
  /// Matches the patterns against the names in `imported`, which no pass may have touched yet. The last that matches a
  /// node holds. Throws kInvalidArgument for one that matches nothing. The `widened` nodes are float32, unless a
  /// pattern says otherwise or they run in 8 bits.
  Precisions(const Graph& imported, Precision general, std::span<const LayerPrecision> layers,
             std::set<std::string> widened = {});

  /// What the patterns ask of a node that stands for these of the model's: the most precise, if they differ.
  std::optional<Precision> named_for(const std::vector<std::string>& origins) const;
  /// That, or else float32 if one of them is widened.
  std::optional<Precision> asked_of(const std::vector<std::string>& origins) const;
  Precision of(const std::vector<std::string>& origins) const { return asked_of(origins).value_or(general_); }

  /// Whether the model itself casts to float32 around one of these, and whether that one is a product.
  bool is_in_island(const std::vector<std::string>& origins) const;
  bool is_island_product(const std::vector<std::string>& origins) const;

 private:
  Precision general_;
  std::map<std::string, Precision> by_origin_;
  std::set<std::string> widened_;
  Islands islands_;
};

/// Whether `Precisions` would accept the pattern.
bool matches_any_node(const Graph& imported, const std::string& pattern);

/// How a convolution, a matrix product or an attention multiplies at this precision, if its operands fit.
Multiply multiply_for(const Graph& graph, const Node& node, Precision precision);

}  // namespace tenon
