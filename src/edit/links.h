// Edits that keep the nodes of a graph hanging together.
#pragma once

#include <functional>
#include <set>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "edit/model.h"

namespace tenon::edit {

/// Replaces each of the node's subgraphs, which copies of the model share, by a changed copy.
void change_subgraphs(Node& node, const std::function<void(Body&)>& change);

/// Hands out names that no value or node has, in the graph or its subgraphs.
class Names {
 public:
  explicit Names(const Body& body) { take_all(body); }
  /// `wish`, with a number after it if it is taken.
  std::string fresh(const std::string& wish);
  bool is_taken(const std::string& name) const { return taken_.contains(name); }

 private:
  void take_all(const Body& body);

  std::unordered_map<std::string, int> taken_;  ///< With the last number put after each.
};

/// Adds an initializer under a fresh name, which it returns.
std::string add_constant(Body& body, Names& names, const std::string& wish, Constant constant);

/// Drops the nodes and initializers that no output depends on. Inputs stay.
void remove_dead_code(Body& body);

using Renaming = std::map<std::string, std::string, std::less<>>;
/// Makes the node and its subgraphs read other values.
void redirect_reads(Node& node, const Renaming& renaming);
/// Renames values wherever they are written, read or declared, all at once.
void rename_values(Body& body, const Renaming& renaming);

}  // namespace tenon::edit
