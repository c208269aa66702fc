// Seeded networks made of the blocks that real ones have, in combinations and sizes that no one wrote a case for.
#pragma once

#include "kernels/cases.h"

namespace tenon::testing {

struct RandomNetwork {
  Graph drawn;    ///< As an import would give it.
  Case prepared;  ///< As a build has it before its kernels are chosen.
};

/// A small one suits the emulator. A large one gets the rewrites and the tiles that only pay on large tensors.
RandomNetwork random_network(int seed, bool is_large = false);

/// Prepared, for each of `test_seeds(count)`. Their names start with kRandom.
std::vector<Case> random_cases(int count, bool is_large = false);
constexpr std::string_view kRandom = "seed";

}  // namespace tenon::testing
