#include "compiler/check/record.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/format.h"
#include "io/json.h"

namespace tenon {

std::string save_check_record(const CheckRecord& record) {
  if (!record.why_not.empty()) return dump_json({{"why_not", record.why_not}, {"owed", record.is_owed}});
  return dump_json({{"gpu", record.gpu},
                    {"arch", record.arch},
                    {"seeded", record.is_seeded},
                    {"error", record.error},
                    {"tolerance", record.tolerance}});
}

CheckRecord read_check_record(std::string_view text) {
  const nlohmann::json saved = parse_json(text, "the engine's record of its check");
  try {
    if (saved.contains("why_not"))
      return {.why_not = saved.at("why_not").get<std::string>(), .is_owed = saved.value("owed", false)};
    // JSON has no infinity.
    return {.gpu = saved.at("gpu").get<std::string>(),
            .arch = saved.at("arch").get<std::string>(),
            .is_seeded = saved.at("seeded").get<bool>(),
            .error = saved.at("error").is_null() ? HUGE_VAL : saved.at("error").get<double>(),
            .tolerance = saved.at("tolerance").get<double>()};
  } catch (const nlohmann::json::exception& error) {
    fail(ErrorCode::kInvalidFile, "cannot read the engine's record of its check ({}). Build it again from its model.",
         printable(error.what()));
  }
}

CheckRecord check_record_in(const std::map<std::string, std::string>& settings) {
  const auto found = settings.find(std::string(kCheckTopic));
  return found != settings.end() ? read_check_record(found->second)
                                 : CheckRecord{.why_not = "it was built without one"};
}

std::string describe_check(const CheckRecord& record, const std::string& arch) {
  if (!record.why_not.empty()) return "not checked: " + printable(record.why_not);
  const std::string where = record.gpu.empty() ? "the CPU" : "the " + printable(record.gpu);
  return format(
      "checked on {}{} with {} inputs: error {}, {} {:g}", where,
      record.gpu.empty() || record.arch == arch ? "" : format(", by the plan for {},", printable(record.arch)),
      record.is_seeded ? "seeded" : "given", error_text(record.error), record.passed() ? "within" : "NOT within",
      record.tolerance);
}

std::string error_text(double error) { return std::isfinite(error) ? format("{:.2g}", error) : "unbounded"; }

}  // namespace tenon
