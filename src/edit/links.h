// How the nodes of a graph hang together, and the edits that keep them so.
#pragma once

#include <functional>
#include <set>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "edit/model.h"

namespace tenon::edit {

std::vector<const Body*> subgraphs_of(const Node& node);
/// Replaces each of the node's subgraphs, which copies of the model share, by a changed copy.
void change_subgraphs(Node& node, const std::function<void(Body&)>& change);

/// The node's inputs, and what its subgraphs take from around them. Each once, and none empty.
std::vector<std::string> names_read(const Node& node);

/// Who writes and who reads each value, by index into `nodes`, at the moment it was made.
class Links {
 public:
  /// Throws kInvalidFile if two nodes write one name.
  explicit Links(const Body& body);

  std::optional<int> producer(const std::string& name) const;
  /// Ascending, each node once. A node reads what its subgraphs read.
  std::span<const int> consumers(const std::string& name) const;
  bool is_output(const std::string& name) const { return outputs_.contains(name); }
  /// The one node that reads `name`, if there is just one and the value is no output of the graph.
  std::optional<int> sole_consumer(const std::string& name) const;

 private:
  std::unordered_map<std::string, int> producers_;
  std::unordered_map<std::string, std::vector<int>> consumers_;
  std::unordered_set<std::string> outputs_;
};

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

/// Puts each node after those it reads from, moving it up to just before its first reader if it came later. So new
/// nodes can be appended and then sorted. Throws kInvalidFile for a cycle.
void sort_nodes(Body& body);

/// Drops the nodes and initializers that no output depends on. Inputs stay.
void remove_dead_code(Body& body);

using Renaming = std::map<std::string, std::string, std::less<>>;
/// Makes the node and its subgraphs read other values.
void redirect_reads(Node& node, const Renaming& renaming);
/// Renames values wherever they are written, read or declared, all at once.
void rename_values(Body& body, const Renaming& renaming);

}  // namespace tenon::edit
