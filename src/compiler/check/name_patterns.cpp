#include "compiler/check/name_patterns.h"

#include <algorithm>

#include "base/format.h"
#include "io/text.h"

namespace tenon {
namespace {

constexpr size_t kFewestSharing = 4;

std::string literal_pattern(std::string_view name) {
  const bool is_plain = printable(name) == name && trim(name) == name;
  std::string pattern;
  for (const char c : name) {
    if (c == '\0') return pattern + '*';  // Matching ends there.
    if (std::string_view("*?[\\").find(c) != std::string_view::npos || (c == '-' && pattern.empty())) pattern += '\\';
    pattern += is_plain || (c > ' ' && c < '\x7F') ? c : '?';
  }
  return pattern;
}

bool fills_scope(const std::string& scope, const std::set<std::string>& chosen, const std::set<std::string>& all) {
  size_t count = 0;
  for (auto name = all.lower_bound(scope); name != all.end() && name->starts_with(scope); ++name, ++count)
    if (!chosen.contains(*name)) return false;
  return count >= kFewestSharing;
}

std::string pattern_for(const std::string& name, const std::set<std::string>& chosen,
                        const std::set<std::string>& all) {
  for (size_t length = 0; length < name.size(); ++length) {
    const bool ends_scope = length == 0 || name[length - 1] == '/' || name[length - 1] == '.';
    if (ends_scope && fills_scope(name.substr(0, length), chosen, all))
      return literal_pattern(name.substr(0, length)) + '*';
  }
  return literal_pattern(name);
}

}  // namespace

std::vector<std::string> patterns_for(const std::set<std::string>& chosen, const std::set<std::string>& all) {
  std::vector<std::string> patterns;
  for (const std::string& name : chosen) {
    std::string pattern = pattern_for(name, chosen, all);
    if (patterns.empty() || patterns.back() != pattern) patterns.push_back(std::move(pattern));
  }
  return patterns;
}

}  // namespace tenon
