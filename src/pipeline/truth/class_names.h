#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>

namespace tenon {

/// From 3, 03 or 3.0.
std::optional<int64_t> class_number(std::string_view text);

/// Finds a model's classes by the names that people write for them.
class ClassNames {
 public:
  explicit ClassNames(std::span<const std::string> labels);

  /// The class with just this label; else with it in another letter case, or with '_' or '-' for spaces; else the one
  /// whose label, such as "n01440764 tench, Tinca tinca", has it for a part. Nothing if none or several fit.
  std::optional<int64_t> find(std::string_view name) const;

 private:
  /// By those three rules. -1 for a name that several classes have.
  std::array<std::unordered_map<std::string, int64_t>, 3> classes_;
};

/// Such as n01440764, which is how ImageNet names its classes' folders.
bool is_wordnet_id(std::string_view name);

}  // namespace tenon
