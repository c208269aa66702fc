#pragma once

#include <string>
#include <string_view>

namespace tenon {

/// Equal for texts that differ only in letter case, in any script, or in how Unicode spells the same letters: macOS
/// keeps accents apart from them, for one.
std::string fold_case(std::string_view text);

}  // namespace tenon
