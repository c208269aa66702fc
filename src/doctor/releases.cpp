#include "doctor/releases.h"

#include <span>

#include "base/format.h"
#include "io/text.h"

namespace tenon::doctor {
namespace {

template <class Value>
Value look_up(std::span<const std::pair<int, Value>> rows, int key) {
  for (const auto& row : rows)
    if (row.first == key) return row.second;
  return {};
}

}  // namespace

std::string leading_version(std::string_view text) {
  text = text.substr(0, text.find_first_not_of("0123456789."));
  return std::string(text.substr(0, text.find_last_not_of('.') + 1));
}

int cuda_number(std::string_view version) {
  const std::vector<std::string_view> fields = split(version, ".");
  const auto field = [&](size_t i) { return i < fields.size() ? parse_integer(fields[i]).value_or(0) : 0; };
  const auto fits = [](int64_t number) { return number >= 0 && number < 100; };
  return fits(field(0)) && fits(field(1)) ? static_cast<int>(1000 * field(0) + 10 * field(1)) : 0;
}

std::string matched_driver(int cuda) {
  // For Linux on x86-64, from the table in CUDA's release notes.
  static constexpr std::pair<int, std::string_view> kDrivers[] = {
      {11000, "450.51.05"}, {11010, "455.23"},    {11020, "460.27.03"}, {11030, "465.19.01"}, {11040, "470.42.01"},
      {11050, "495.29.05"}, {11060, "510.39.01"}, {11070, "515.43.04"}, {11080, "520.61.05"}, {12000, "525.60.13"},
      {12010, "530.30.02"}, {12020, "535.54.03"}, {12030, "545.23.06"}, {12040, "550.54.14"}, {12050, "555.42.02"},
      {12060, "560.28.03"}, {12080, "570.26"},    {12090, "575.51.03"}, {13000, "580.65.06"}, {13010, "590.44.01"},
      {13020, "595.45.04"}, {13030, "610.43.02"}};
  return std::string(look_up<std::string_view>(kDrivers, cuda));
}

std::string oldest_driver(int cuda) {
  return major_of(cuda) == 11 ? "450.80.02" : matched_driver(1000 * major_of(cuda));
}

int oldest_capability(int cuda) { return cuda >= 13000 ? 75 : cuda >= 12000 ? 50 : 35; }

int first_cuda_for(int capability) {
  static constexpr std::pair<int, int> kFirst[] = {{75, 10000},  {80, 11000},  {86, 11010},  {87, 11040},
                                                   {88, 13000},  {89, 11080},  {90, 11080},  {100, 12080},
                                                   {103, 12090}, {110, 13000}, {120, 12080}, {121, 12090}};
  return look_up<int>(kFirst, capability);
}

std::string capability_text(int capability) { return format("{}.{}", capability / 10, capability % 10); }

std::string version_after(std::string_view text, std::string_view label) {
  const size_t found = text.find(label);
  if (found == std::string_view::npos) return "";
  return leading_version(text.substr(std::min(text.find_first_not_of(" \t\":", found + label.size()), text.size())));
}

}  // namespace tenon::doctor
