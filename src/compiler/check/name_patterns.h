#pragma once

#include <set>
#include <string>
#include <vector>

namespace tenon {

/// Shell patterns that match the `chosen` names and no other of `all`. Four or more that fill a scope share one, such
/// as "/block.3/*". They are printable, and survive trimming.
std::vector<std::string> patterns_for(const std::set<std::string>& chosen, const std::set<std::string>& all);

}  // namespace tenon
