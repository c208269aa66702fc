#include "base/index_fault.h"

#include <algorithm>

#include "base/error.h"

namespace tenon {

std::string layer_called(std::span<const std::string> origins, std::string_view name) {
  constexpr size_t kMostNamed = 6;
  if (origins.empty()) return format("the layer {}", quote(name));
  const auto named = origins.first(std::min(origins.size(), kMostNamed));
  return format("the layer {}{}", join(named, " + ", [](const std::string& origin) { return quote(origin); }),
                named.size() < origins.size() ? " + ..." : "");
}

void fail_bad_index(const BadIndex& bad, std::string_view layer) {
  fail(ErrorCode::kInvalidArgument,
       "{} got the index {}, which is out of range for a size of {}. Check the inputs that hold indices, such as token "
       "ids",
       layer, bad.index, bad.size);
}

}  // namespace tenon
