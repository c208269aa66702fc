#include "json.h"

#include <cmath>

#include "base/format.h"
#include "io/json.h"

namespace tenon::cli {

Json::Json(std::string_view text) : text_(json_string(text)) {}

Json::Json(double value) : text_(std::isfinite(value) ? format("{:.7g}", value) : "null") {}

Json Json::object(const Members& members) {
  const auto show = [](const auto& member) { return json_string(member.first) + ": " + member.second.text(); };
  return verbatim("{" + join(members, ", ", show) + "}");
}

Json Json::verbatim(std::string text) {
  Json value;
  value.text_ = std::move(text);
  return value;
}

}  // namespace tenon::cli
