// Taking apart the values of options.
#pragma once

#include "command.h"
#include "io/text.h"

namespace tenon::cli {

/// Runs `parse`, and makes its complaint about an argument into wrong usage of `option`.
template <class Parse>
auto parse_option(std::string_view option, Parse parse) {
  try {
    return parse();
  } catch (const UsageError&) {
    throw;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidArgument) throw;
    wrong_usage("{}: {}", option, error.what());
  }
}

/// The value whose place among `names` is that of the option's.
template <class Enum>
std::optional<Enum> choice_from(const Arguments& arguments, const std::string& option,
                                std::span<const std::string_view> names) {
  const std::optional<std::string> text = arguments.get(option);
  if (!text) return std::nullopt;
  try {
    return choice_named<Enum>(option, *text, names);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

/// A whole number from 1 to `most`.
int count_from(const Arguments& arguments, const std::string& name, int fallback, int most);
/// A number from 0 to 1.
std::optional<float> fraction_from(const Arguments& arguments, const std::string& name);

/// Throws UsageError if two of the options name one file to write.
void check_outputs_differ(const Arguments& arguments, std::initializer_list<const char*> options);

/// The NAME=VALUE pairs given to `option`. A name may hold '=' only where the value cannot.
std::map<std::string, std::string> named_values(const Arguments& arguments, const std::string& option,
                                                std::string_view example, bool plain_values);

}  // namespace tenon::cli
