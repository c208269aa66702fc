// Taking apart the values of options.
#pragma once

#include "command.h"

namespace tenon::cli {

/// Runs `parse`, and makes its complaint about an argument into wrong usage of `option`.
template <class Parse>
auto parse_option(std::string_view option, Parse parse) {
  try {
    return parse();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidArgument) throw;
    wrong_usage("{}: {}", option, error.what());
  }
}

/// The NAME=VALUE pairs given to `option`. A name may hold '=' only where the value cannot.
std::map<std::string, std::string> named_values(const Arguments& arguments, const std::string& option,
                                                std::string_view example, bool plain_values);

}  // namespace tenon::cli
