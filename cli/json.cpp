#include "json.h"

#include "base/format.h"
#include "io/json.h"
#include "io/text.h"

namespace tenon::cli {

Json::Json(std::string_view text) : value_(text) {}

Json::Json(double value) : value_(parse_number(format("{:.7g}", value)).value_or(value)) {}

Json Json::object(Members members) {
  Json object;
  object.value_ = nlohmann::ordered_json::object();
  for (auto& [key, member] : members) object.value_[key] = std::move(member.value_);
  return object;
}

Json Json::verbatim(std::string_view text) {
  Json value;
  value.value_ = nlohmann::ordered_json::parse(text);
  return value;
}

std::string Json::text() const { return printed_json(value_); }

}  // namespace tenon::cli
