// How a run fails when a size that the host sets leaves its range. A plan says why the range is there in the symbol's
// name, whose forms are part of the engine format.
#pragma once

#include <span>
#include <string>

#include "base/dim.h"
#include "tenon/error.h"

namespace tenon {

/// The error for a size past the bound that an option gave it, for those who can build the engine again.
class BoundPassed : public Error {
 public:
  BoundPassed(const std::string& message, std::string node, int64_t size)
      : Error(ErrorCode::kInvalidArgument, message), node(std::move(node)), size(size) {}

  std::string node;
  int64_t size;
};

/// The role in a name such as "resize.limited#3" of a size whose bound is an option.
constexpr std::string_view kLimitedRole = "limited";
/// What follows it in a name says what is needed for that symbol to be zero, as it must be.
constexpr std::string_view kCheckPrefix = "check: ";

/// The node that needs the size, if its bound is an option.
std::optional<std::string> limited_node(const Symbol& symbol);

[[noreturn]] void fail_out_of_range(const Symbol& symbol, int64_t value);
/// Throws, with the values of the sizes in it, if `symbol` is a check and `formula` is not zero.
void check_sizes(const Symbol& symbol, const Dim& formula, std::span<const Symbol> symbols,
                 std::span<const int64_t> symbol_values);

/// The indices of the symbols in `dim`, ascending.
std::vector<int> symbols_in(const Dim& dim);

}  // namespace tenon
