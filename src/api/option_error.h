#pragma once

#include "base/error.h"

namespace tenon {

/// Options that contradict one another or the kind of file. The command line calls that wrong usage.
class OptionError : public Error {
 public:
  explicit OptionError(const std::string& message) : Error(ErrorCode::kInvalidArgument, message) {}
};

template <class... Args>
[[noreturn]] void wrong_options(fmt::format_string<Args...> text, Args&&... arguments) {
  throw OptionError(format_packed(text, fmt::make_format_args(arguments...)));
}

}  // namespace tenon
