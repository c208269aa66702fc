// How the nodes of a graph hang together.
#pragma once

#include <span>
#include <unordered_map>
#include <unordered_set>

#include "onnx/model.h"

namespace tenon::onnx {

std::vector<const Body*> subgraphs_of(const Node& node);

/// Its inputs, initializers and nodes' outputs.
std::unordered_set<std::string> names_defined(const Body& body);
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

/// Puts each node after those it reads from, moving it up to just before its first reader if it came later. So new
/// nodes can be appended and then sorted. Throws kInvalidFile for a cycle.
void sort_nodes(Body& body);

/// By node: whether the graph's outputs depend on it.
std::vector<bool> find_needed(const Body& body, const Links& links);
/// Those nodes, in the order that `sort_nodes` would give them.
std::vector<const Node*> needed_nodes(const Body& body);

/// Throws kInvalidFile if a name is defined twice. The nodes must be in an order of execution.
void require_distinct_names(const Model& model);

}  // namespace tenon::onnx
