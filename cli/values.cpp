#include "values.h"

namespace tenon::cli {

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
