#include "base/error.h"

namespace tenon {

void throw_error(ErrorCode code, fmt::string_view text, fmt::format_args arguments) {
  throw Error(code, format_packed(text, arguments));
}

void throw_broken_invariant(const char* condition, const char* file, int line) {
  fail(ErrorCode::kInternal, "internal error at {}:{}: expected {}. This is a bug in Tenon; please report it", file,
       line, condition);
}

}  // namespace tenon
