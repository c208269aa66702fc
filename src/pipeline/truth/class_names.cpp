#include "pipeline/truth/class_names.h"

#include <algorithm>
#include <cmath>

#include "io/fold_case.h"
#include "io/text.h"

namespace tenon {
namespace {

std::string loose_name(std::string_view name) {
  if (const std::optional<int64_t> number = class_number(name)) return std::to_string(*number);
  std::string loose = fold_case(trim(name));
  std::ranges::replace_if(loose, [](char c) { return c == '_' || c == '-'; }, ' ');
  return loose;
}

}  // namespace

std::optional<int64_t> class_number(std::string_view text) {
  // As NumPy's savetxt writes it: 2.000000000000000000e+00.
  if (const size_t sign = text.find_first_of("+-", 1);
      sign != std::string_view::npos && (text[sign - 1] == 'e' || text[sign - 1] == 'E')) {
    constexpr double kLargestExact = 0x1p53;
    const std::optional<double> number = parse_number(text);
    if (!number || *number != std::floor(*number) || std::abs(*number) > kLargestExact) return std::nullopt;
    return static_cast<int64_t>(*number);
  }
  const size_t point = text.find_first_of(".,");
  if (point != std::string_view::npos && text.find_first_not_of('0', point + 1) != std::string_view::npos)
    return std::nullopt;
  // In 1,000 and 1.000 the mark may as well part thousands.
  if (point != std::string_view::npos && text.size() == point + 4 && text[0] != '0') return std::nullopt;
  return parse_integer(text.substr(0, point));
}

bool is_wordnet_id(std::string_view name) {
  return name.size() > 1 && name[0] == 'n' && name.find_first_not_of("0123456789", 1) == std::string_view::npos;
}

ClassNames::ClassNames(std::span<const std::string> labels) {
  for (int64_t index = 0; index < std::ssize(labels); ++index) {
    const auto add = [&](int rule, std::string name) {
      int64_t& known = classes_[rule].emplace(std::move(name), index).first->second;
      if (known != index) known = -1;
    };
    std::string_view label = labels[index];
    add(0, labels[index]);
    add(1, loose_name(label));
    if (const std::string_view word = label.substr(0, label.find(' ')); is_wordnet_id(word)) {
      add(2, std::string(word));
      label.remove_prefix(word.size());
      add(2, loose_name(label));
    }
    add(2, loose_name(label.substr(0, label.find(','))));
  }
}

std::optional<int64_t> ClassNames::find(std::string_view name) const {
  for (const auto& by_rule : classes_) {
    const auto found = by_rule.find(&by_rule == classes_.data() ? std::string(name) : loose_name(name));
    if (found != by_rule.end()) return found->second < 0 ? std::nullopt : std::optional(found->second);
  }
  return std::nullopt;
}

}  // namespace tenon
