#include "values.h"

#include "pipeline/output_paths.h"

namespace tenon::cli {

int count_from(const Arguments& arguments, const std::string& name, int fallback, int most) {
  const std::optional<std::string> text = arguments.get(name);
  if (!text) return fallback;
  const std::optional<int64_t> count = parse_integer(*text);
  if (!count || *count < 1 || *count > most)
    wrong_usage("{} is a whole number from 1 to {}, not {}", name, most, quote(*text));
  return static_cast<int>(*count);
}

std::optional<float> fraction_from(const Arguments& arguments, const std::string& name) {
  const std::optional<std::string> text = arguments.get(name);
  if (!text) return std::nullopt;
  const std::optional<double> value = parse_number(*text);
  if (!value || *value < 0 || *value > 1) wrong_usage("{} is a number from 0 to 1, not {}", name, quote(*text));
  return static_cast<float>(*value);
}

void check_outputs_differ(const Arguments& arguments, std::initializer_list<const char*> options) {
  for (const auto* first = options.begin(); first != options.end(); ++first) {
    for (const auto* second = first + 1; second != options.end(); ++second) {
      const std::optional<std::string> a = arguments.get(*first), b = arguments.get(*second);
      if (a && b && is_same_place(*a, *b)) wrong_usage("{} and {} name the same file", *first, *second);
    }
  }
}

std::map<std::string, std::string> named_values(const Arguments& arguments, const std::string& option,
                                                std::string_view example, bool plain_values) {
  std::map<std::string, std::string> values;
  for (const std::string& text : arguments.all(option)) {
    const size_t equals = plain_values ? text.rfind('=') : text.find('=');
    if (equals == 0 || equals == std::string::npos) {
      const bool names_input = example.starts_with("x=");
      wrong_usage("{} needs {} name, as in {} {}, not {}.{}", option, names_input ? "an input's" : "a", option, example,
                  quote(text), names_input ? " `tenon inspect` lists the inputs." : "");
    }
    if (!values.emplace(text.substr(0, equals), text.substr(equals + 1)).second) {
      wrong_usage("{} names {} twice", option, quote(text.substr(0, equals)));
    }
  }
  return values;
}

}  // namespace tenon::cli
