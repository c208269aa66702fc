#pragma once

#include "base/format.h"
#include "tenon/error.h"

namespace tenon {

[[noreturn]] void throw_error(ErrorCode code, fmt::string_view text, fmt::format_args arguments);
[[noreturn]] void throw_broken_invariant(const char* condition, const char* file, int line);

template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> text, Args&&... arguments) {
  throw_error(code, text, fmt::make_format_args(arguments...));
}

}  // namespace tenon

/// For our own bugs, never for bad input. Stays on in every build.
#define TENON_ASSERT(...) \
  ((__VA_ARGS__) ? void() : ::tenon::throw_broken_invariant(#__VA_ARGS__, __FILE_NAME__, __LINE__))
