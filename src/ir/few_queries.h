#pragma once

#include "base/dim.h"

namespace tenon {

/// Whether an Attention with queries of this shape is a step of decoding. Its time is then that of reading the keys and
/// the values, which its kernel does in any type and layout, with no tensor cores.
inline bool has_few_queries(const Shape& queries) {
  constexpr int64_t kMostQueries = 4;
  return queries[2].max() <= kMostQueries;
}

}  // namespace tenon
