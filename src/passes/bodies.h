#pragma once

#include "ir/graph.h"

namespace tenon {

/// Gives the node a changed copy of each of its bodies, which other graphs may share, in the order of `bodies_of`.
template <class Change>
void change_bodies(Node& node, const Change& change) {
  const auto change_one = [&](std::shared_ptr<const Graph>& shared) {
    Graph body = *shared;
    change(body);
    shared = std::make_shared<const Graph>(std::move(body));
  };
  if (auto* branch = node.as<If>()) change_one(branch->if_true), change_one(branch->if_false);
  if (auto* loop = node.as<Loop>()) change_one(loop->body);
}

}  // namespace tenon
