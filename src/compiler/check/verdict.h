// What a check of precision found, as the cache keeps it.
#pragma once

#include "compiler/check/record.h"
#include "compiler/check/widening.h"

namespace tenon {

struct Verdict {
  NodeNames widened;
  CheckRecord record;
};

std::string save_verdict(const Verdict& verdict);
/// Nothing if the text is damaged in any way, since the check can be made again.
std::optional<Verdict> read_verdict(std::string_view text);

}  // namespace tenon
