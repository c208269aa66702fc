#include "compiler/check/verdict.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "io/json.h"

namespace tenon {
namespace {

/// A node's name need not be UTF-8, so each is a list of its bytes.
using NameBytes = std::vector<std::vector<uint8_t>>;

}  // namespace

std::string save_verdict(const Verdict& verdict) {
  NameBytes widened;
  for (const std::string& name : verdict.widened) widened.emplace_back(name.begin(), name.end());
  return dump_json({{"widened", widened}, {"record", save_check_record(verdict.record)}});
}

std::optional<Verdict> read_verdict(std::string_view text) {
  try {
    const nlohmann::json saved = parse_json(text, "a cached verdict");
    Verdict verdict = {.record = read_check_record(saved.at("record").get<std::string>())};
    for (const auto& name : saved.at("widened").get<NameBytes>()) verdict.widened.emplace(name.begin(), name.end());
    return verdict;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace tenon
