#pragma once

#include "report/comparison.h"

namespace tenon::report {

/// One HTML file that loads nothing. With a `comparison`, the second of `engines`, if there is one, is its other side.
std::string explorer_page(std::span<const Survey> engines, const std::optional<Comparison>& comparison);

}  // namespace tenon::report
