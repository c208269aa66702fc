// A decoder with a cache runs once on a prompt, and then on one token at a time. No kernel is good at both, so its
// program has the steps of each, and a run skips those of the other.
#pragma once

#include <optional>

#include "engine/plan.h"
#include "ir/graph.h"

namespace tenon {

struct OneToken {
  Graph graph;    ///< The network, where the count of new tokens is 1.
  Symbol tokens;  ///< That count, with the range that the user gave.
};

/// Nothing unless the imported network is such a decoder, and its weights are small enough to be kept in two forms.
/// Otherwise the network's typical count of tokens becomes a prompt's, if it was not.
std::optional<OneToken> split_off_one_token(Graph& network);

/// Appends the steps for one token to those for a prompt, and gives the program the user's typical count again.
void add_one_token_steps(Program& program, Program for_one, const Symbol& tokens);

}  // namespace tenon
