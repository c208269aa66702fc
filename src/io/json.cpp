#include "io/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "io/text.h"

namespace tenon {
namespace {

/// The library parses any depth, but copies and prints by recursion.
void check_depth(const nlohmann::json& value, int depth, std::string_view what) {
  if (!value.is_structured()) return;
  if (depth == kMaxJsonDepth) {
    fail(ErrorCode::kInvalidFile, "{} nests more than {} levels deep. Check that it is the right file.", what,
         kMaxJsonDepth);
  }
  for (const nlohmann::json& item : value) check_depth(item, depth + 1, what);
}

}  // namespace

nlohmann::json parse_json(std::string_view text, std::string_view what) {
  try {
    nlohmann::json value = nlohmann::json::parse(text, nullptr, true, /*ignore_comments=*/true);
    check_depth(value, 0, what);
    return value;
  } catch (const nlohmann::json::exception& error) {
    const std::string_view cause = error.what();
    fail(ErrorCode::kInvalidFile, "{} is not valid JSON ({}). Correct it, or download it again.", what,
         printable(cause.substr(cause.find(' ') + 1, 200)));
  }
}

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

std::string printed_json(const nlohmann::ordered_json& value, int indent) {
  return value.dump(indent, ' ', true, nlohmann::json::error_handler_t::replace);
}

double json_float(float value) { return parse_number(format("{}", value)).value_or(value); }

std::string dump_json(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace tenon
